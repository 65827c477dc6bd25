"""Computes a period's statistics from its receipts."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import mean, stdev

import numpy as np

from memlane_memory.priority import with_pauses
from memlane_memory.store.receipts import Measure
from memlane_memory.values.receipts import Arm, Bucket, Figures, Group, Statistics
from memlane_memory.values.views import iso

_BUCKETS = 48
"""The number of intervals into which a period is divided."""
_COMPARED: tuple[Arm, ...] = ("memory", "held-out")


def statistics_of(measures: Sequence[Measure], seconds: float) -> Statistics:
    width = seconds / _BUCKETS
    by_start = defaultdict(list)
    for measure in with_pauses(measures):
        by_start[measure.at // width * width].append(measure)

    return Statistics(
        overall=_figures(measures),
        buckets=[Bucket(at=iso(start), **dict(_figures(within))) for start, within in sorted(by_start.items())],
        groups=[_group(arm, [measure.rating for measure in measures if measure.arm == arm]) for arm in _COMPARED],
    )


def _figures(measures: Sequence[Measure]) -> Figures:
    served = [measure.tokens for measure in measures if measure.arm == "memory"]
    tokens = np.array(served or [0])
    p50, p95 = np.percentile([measure.milliseconds for measure in measures] or [0], (50, 95)).round(1)
    return Figures(
        requests=len(measures),
        served=len(served),
        hit_rate=(tokens > 0).mean(),
        tokens=tokens.mean().round(),
        p50_ms=p50,
        p95_ms=p95,
    )


def _group(arm: Arm, ratings: Sequence[float | None]) -> Group:
    given = [rating for rating in ratings if rating is not None]
    average = mean(given) if given else None
    margin = None
    if len(given) > 1:
        margin = 2 * stdev(given) / len(given) ** 0.5
    return Group(arm=arm, requests=len(ratings), ratings=len(given), mean=average, margin=margin)
