"""Noticing a lasting shift in a group's level, with Page's CUSUM on means of 8 residuals.

Such means are nearly Gaussian even where jobs have two modes or a heavy tail. Their spread is
learnt for each family, so where whole LHC runs err together an alarm takes more. One watch
finds a large shift within three blocks, and another a small one within some thousand results.
"""

from typing import Any

import numpy as np

from kernreg.compute.jit import inlined, inner
from kernreg.compute.productions.tables import Tables

BLOCK, _WARM_UP = 8, 5  # results, and blocks
_FAST_SLACK, _FAST_STEP, _FAST_LIMIT = 3.0, 3.0, 5.0  # in standard deviations of a block
_FAST_MOST = _FAST_LIMIT + _FAST_STEP  # so that one block can call off an alarm that must wait
_SLOW_SLACK, _SLOW_STEP, _SLOW_LIMIT = 0.5, 1.0, 100.0  # in those of a job
_PRIOR_RATIO, _PRIOR_BLOCKS, _MAX_BLOCKS = 0.3, 16, 4000  # a block's variance over a job's
_LEAST_CHANGE, _LEAST_BLOCKS = 0.05, 3  # a blow-up in each of two blocks is no shift
_SMALL_MOVE = 0.005  # not worth a logarithm
_LASTING_SECONDS, _LASTING_BLOCKS = 6 * 3600.0, 24  # either will do; less is an odd spell


@inlined
def watch_residual(m: Tables, g: int, ratio: float, times: tuple[float, ...]) -> int:
    """Take in a job's actual / estimate and (submit, start, end). Gives an alarmed watch or -1."""
    group, (submit, start, end) = m.groups[g], times
    start = start if start <= end else submit
    if end - start > start - group.first_submit:
        # Jobs as slow as this one were all censored until now, so the past is no reference.
        restart_watches(m, g)
        return -1
    # Against a level that stays, since the present one absorbs a shift, and leaps at a blow-up.
    group.block_sum += np.log(ratio) + group.drift
    move = (ratio - 1) / (group.since + 1)
    group.drift += move if abs(move) < _SMALL_MOVE else np.log1p(move)
    group.block_submit += submit
    group.block_results += 1
    return _close_block(m, g, end) if group.block_results == BLOCK else -1


@inner
def restart_watches(m: Tables, g: int) -> None:
    group = m.groups[g]
    group.block_results = group.blocks = 0
    group.block_sum = group.block_submit = group.drift = group.quiet_residual = 0.0
    m.watches[g, 0].cusum = m.watches[g, 1].cusum = 0.0


@inner
def _close_block(m: Tables, g: int, now: float) -> int:
    group, fast, slow = m.groups[g], m.watches[g, 0], m.watches[g, 1]
    family = m.families[group.family]
    off, submit = group.block_sum / BLOCK - group.quiet_residual, group.block_submit / BLOCK
    group.block_sum, group.block_submit, group.block_results = 0.0, 0.0, 0
    if group.blocks >= _WARM_UP:
        share = family.blocks / (family.blocks + _PRIOR_BLOCKS)
        ratio = max(share * family.block_ratio + (1 - share) * _PRIOR_RATIO, 1 / BLOCK)
        job_spread = np.sqrt(group.quiet_variance)
        spread = max(job_spread * np.sqrt(ratio), _LEAST_CHANGE / _FAST_SLACK)
        when = submit, now, m.totals.results
        _step(fast, off, off / spread, _FAST_SLACK, _FAST_STEP, when)
        z = off / max(job_spread, _LEAST_CHANGE / _SLOW_SLACK / 2)
        _step(slow, off, z, _SLOW_SLACK, _SLOW_STEP, when)
        fast.cusum = min(max(fast.cusum, -_FAST_MOST), _FAST_MOST)
        for k in range(2):
            watch = m.watches[g, k]
            lasts = now - watch.first_seen >= _LASTING_SECONDS or watch.blocks >= _LASTING_BLOCKS
            lasts &= watch.blocks >= _LEAST_BLOCKS
            # A production's last jobs to end are its slowest. A shift shows in later jobs too.
            goes_on = group.finished >= watch.first_seen
            if abs(watch.cusum) > (_SLOW_LIMIT if k else _FAST_LIMIT) and lasts and goes_on:
                return k
        # A shift that passed for noise would hide the next ones.
        calm = abs(fast.cusum) <= _FAST_STEP and abs(slow.cusum) < _SLOW_LIMIT / 5
        if calm and group.quiet_variance > 0:
            family.blocks += 1
            square = min(off**2 / group.quiet_variance, _FAST_SLACK**2 * ratio)
            family.block_ratio += (square - family.block_ratio) / min(family.blocks, _MAX_BLOCKS)
    if fast.cusum == 0 and abs(slow.cusum) < _SLOW_LIMIT / 10:
        group.blocks += 1
        group.quiet_residual += off / min(group.blocks, _MAX_BLOCKS)
        group.quiet_drift, group.quiet_variance = group.drift, group.residual_variance
    return -1


@inlined
def _step(
    watch: Any, off: float, z: float, slack: float, most: float, when: tuple[float, float, int]
) -> None:
    """The sum has the sign of the shift that it follows, which began when it last left 0."""
    sign = np.sign(watch.cusum or z)
    if watch.cusum == 0:
        watch.began, watch.first_seen, watch.first_result = when
        watch.blocks = 0
    watch.blocks += 1
    # The first block is shifted only in part.
    watch.change += (off - watch.change) / max(watch.blocks - 1, 1)
    watch.cusum = sign * max(abs(watch.cusum) + min(max(sign * z - slack, -2 * most), most), 0.0)
