"""The statistics of a report. The task is the unit: its attempts are not independent of each other."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

Estimate = tuple[float, float, float]  # the value, and the ends of its interval


def t_quantile(freedom: int) -> float:
    """The t that leaves 5% in the two tails, from the exact series (Abramowitz and Stegun, 26.7.3 and 26.7.4)."""
    low, high, odd = 0.0, math.pi / 2, freedom % 2
    for _ in range(40):
        angle = (low + high) / 2
        total, term = 0.0, math.cos(angle) ** odd
        for n in range(odd, freedom - 1, 2):
            total, term = total + term, term * math.cos(angle) ** 2 * (n + 1) / (n + 2)
        inside = (angle + math.sin(angle) * total) * 2 / math.pi if odd else math.sin(angle) * total
        low, high = (angle, high) if inside < 0.95 else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def _estimate(values: Sequence[float], ends: Sequence[float]) -> Estimate:
    """A 95% t interval, with made-up tasks at the ends of the scale. Without them, equal values would claim certainty."""
    value, padded = fmean(values), [*values, *ends]
    centre, half = fmean(padded), t_quantile(len(padded) - 1) * stdev(padded) / math.sqrt(len(padded))
    return value, min(value, max(ends[0], centre - half)), max(value, min(ends[-1], centre + half))


def mean(by_task: Sequence[float]) -> Estimate:
    return _estimate(by_task, (0, 0, 1, 1))  # as Agresti and Coull do


def difference(by_task: Sequence[float]) -> Estimate:
    return _estimate(by_task, (-1, 1))  # as Bonett and Price do


def best_at(k: int, scores: Sequence[float]) -> float:
    """The best of k scores, averaged over every way to choose them."""
    return sum(math.comb(n, k - 1) / math.comb(len(scores), k) * score for n, score in enumerate(sorted(scores)))


def pass_at(k: int, scores: Sequence[float]) -> float:
    """The unbiased estimate (Chen et al., 2021) that one of k attempts has the full score."""
    return 1 - math.comb(sum(score < 1 for score in scores), k) / math.comb(len(scores), k)
