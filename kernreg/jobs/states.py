"""The states of a job, and the words that batch systems use for them."""

import re
import unicodedata

from kernreg.jobs.resources import LIMITED

FINAL_STATES = ("completed", "failed", *(resource.killed_as for resource in LIMITED), "cancelled")
UNFINISHED_STATES = ("running", "pending")
STATES = (*FINAL_STATES, *UNFINISHED_STATES)
# Records hold a state as its position in STATES, so finished ones are those below RUNNING.
COMPLETED, TIMEOUT, RUNNING, PENDING = map(
    STATES.index, ("completed", "timeout", *UNFINISHED_STATES)
)

_WORDS = {
    "completed": "complete done finished success successful succeeded pass passed ok cached cd",
    "failed": "fail failure error node_fail boot_fail launch_failed stalled f nf bf",
    "timeout": "time_out timed_out timedout to",
    "out_of_memory": "outofmemory oom",
    "cancelled": "canceled aborted killed removed deleted preempted deadline revoked ca pr dl rv",
    "running": "suspended resizing completing configuring stopped signaling stage_out r s rs cg",
    "pending": "requeued requeue_hold requeue_fed special_exit resv_del_hold queued waiting "
    "submitted new idle held pd rq "
    "received checking matched staging scouting submitting rescheduled",
}
_STATE_OF = {word: state for state in STATES for word in (state, *_WORDS.get(state, "").split())}


def state_name(text: str) -> str | None:
    """Our name for a state as a batch system or a person spells it; None if it is unknown."""
    text = unicodedata.normalize("NFKC", text).strip().lower()
    word = re.sub(r"[\s-]+", "_", re.sub(r"\s+by?\b.*|[\s.+]+$", "", text))
    if word in _STATE_OF:
        return _STATE_OF[word]
    if text.endswith("+"):  # cut short by a fixed-width listing
        candidates = {state for full, state in _STATE_OF.items() if full.startswith(word)}
        if len(candidates) == 1:
            return candidates.pop()
    return None
