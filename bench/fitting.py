"""The two convex fits that recall uses, by Newton's method with an L2 penalty. There is nothing to seed."""

from collections.abc import Sequence

import numpy as np

from memlane_memory.ports import Floats
from memlane_memory.recall.fit import chance


def logistic(signals: Floats, target: Floats, weight: Floats, penalties: Floats) -> Floats:
    weights = np.zeros(signals.shape[1])
    for _ in range(12):
        expected = chance(signals @ weights)
        gradient = signals.T @ (weight * (expected - target)) + penalties * weights
        curvature = (signals.T * (weight * expected * (1 - expected))) @ signals + np.diag(penalties)
        weights -= np.linalg.solve(curvature, gradient)
    return weights


def softmax(examples: Sequence[tuple[Floats, Floats, float]], penalties: Floats) -> Floats:
    """Each example has its candidates' signals, the share that each should get, and a weight."""
    weights = np.zeros(len(penalties))
    for step in range(7):
        gradient, curvature = penalties * weights, np.diag(penalties)
        for signals, target, weight in examples:
            scores = signals @ weights
            odds = np.exp(scores - scores.max())
            odds /= odds.sum()
            centred = signals - (odds @ signals).astype(np.float32)
            gradient -= weight * target @ centred
            curvature += weight * (centred.T * odds.astype(np.float32)) @ centred
        weights -= np.linalg.solve(curvature, gradient) * min(1, 0.25 * (step + 1))
    return weights
