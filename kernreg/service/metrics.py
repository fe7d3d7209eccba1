"""What the service counts, for Prometheus. No label holds a user's name."""

from collections.abc import Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from kernreg.service.model_metrics import ModelMetrics

_BUCKETS = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.05, 0.3, 2.0)  # seconds


class Metrics:
    """One service's own registry, and its instruments."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.watch = ModelMetrics()
        registry.register(self.watch)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"kernreg_{name}", text, labels, registry=registry)

        self.seconds = Histogram(
            "kernreg_request_seconds", "Answers.", ["path"], registry=registry, buckets=_BUCKETS
        )
        self.refused = counter("refused", "Requests that got an error.", "status")
        self._learnt = counter("jobs_learnt", "Records that were news to the model.")
        self._corrected = counter("jobs_corrected", "Those that replaced a finished job's record.")
        self.saves = counter("saves", "Times that the model was written.")
        self.reloads = counter("reloads", "Times that a replaced model was picked up.")
        self.failures = counter("failures", "Failures in the background.", "task")
        self.offers = counter("slurm_offers", "Lower requests proposed by the hook.", "resource")
        self.kills = counter("slurm_memory_kills", "Jobs that failed under our memory request.")
        self.followed = Gauge("kernreg_slurm_follower_up", "1 while it reports.", registry=registry)

    def count_news(self, counts: Mapping[str, Any]) -> None:
        """From the fields of an `Observed`."""
        self._learnt.inc(counts["added"] + counts["replaced"] + counts["corrected"])
        self._corrected.inc(counts["corrected"])
