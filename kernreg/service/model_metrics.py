"""How the model fares, for Prometheus. Productions are named, within a bound; users never are."""

from contextlib import suppress
from typing import Any

import pandas as pd
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from kernreg.common.errors import InputError
from kernreg.common.text import readable
from kernreg.common.units import DAY
from kernreg.jobs.predictor import JobPredictor

_SCORES = {
    "risk": ("risk", "The share of jobs that may exceed their request."),
    "jobs": ("scored_jobs", "The jobs of the model's last day that are scored."),
    "exceeded": ("exceeded_ratio", "The share of those that exceeded their request."),
    "work_exceeded": ("work_exceeded_ratio", "The share of their core-hours that did."),
    "reserved_over_used": ("reserved_over_used", "What their requests reserved, with reruns."),
    "over_risk": ("over_risk", "1 if more exceeded it than chance explains."),
}
_SHIFTS_FOR, _MAX_SHIFTS = pd.Timedelta(days=7), 20


class ModelMetrics(Collector):
    """What `refresh` found the last time."""

    def __init__(self) -> None:
        self._of: Any = None
        self._gauges: list[GaugeMetricFamily] = []

    def collect(self) -> list[GaugeMetricFamily]:
        return self._gauges

    def refresh(self, predictor: JobPredictor) -> None:
        """Score it, unless it has learnt nothing since. That is too slow for the event loop."""
        if predictor.last_observed_ is self._of:
            return
        gauges = []
        with suppress(InputError):  # there is no job to score
            card = predictor.scorecard()
            ends = pd.Series(card.records["end"], name="last_day")
            rows = card.split([ends > ends.max() - DAY]).query("last_day")
            for column, (name, text) in _SCORES.items():
                gauges.append(_gauge(name, text, rows.set_index("target")[column]))
            gauges += _shifts(predictor, pd.Timestamp(ends.max(), unit="s"))
        self._of, self._gauges = predictor.last_observed_, gauges


def _shifts(predictor: JobPredictor, now: pd.Timestamp) -> list[GaugeMetricFamily]:
    found = [
        (s["target"], s["labels"].get("production"), s["change"], pd.Timestamp(s["began"]))
        for s in predictor.summary()["shifts"]
        if pd.Timestamp(s["noticed"]) > now - _SHIFTS_FOR
    ]
    shifts = pd.DataFrame(found, columns=["target", "production", "change", "began"])
    counts = shifts["target"].value_counts().reindex(predictor.targets_, fill_value=0)
    named = shifts.dropna().tail(_MAX_SHIFTS).groupby(["target", "production"]).last()
    began = named["began"].map(pd.Timestamp.timestamp)
    return [
        _gauge("shifts", "Lasting shifts noticed in the model's last week.", counts),
        _gauge("shift_change", "A production's latest shift; 0.35 is 35% more.", named["change"]),
        _gauge("shift_began_seconds", "When that began, in seconds since 1970.", began),
    ]


def _gauge(name: str, text: str, values: "pd.Series[Any]") -> GaugeMetricFamily:
    """The levels of the index are the labels."""
    gauge = GaugeMetricFamily(f"kernreg_{name}", text, labels=values.index.names)
    for labels, value in zip(values.index.to_frame().to_numpy(), values, strict=True):
        gauge.add_metric([readable(label, 64) for label in labels], float(value))
    return gauge
