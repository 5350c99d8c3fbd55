"""Objectives that have a corner at zero, and the one condition that tells their best answers.

A coefficient's pull is `cross - (gram + alpha * diag(penalty)) @ coef`. Each has a lower and an upper threshold. The
answer is the best if the pull equals the upper one where the coefficient is positive, equals the lower one where it
is negative, and lies between them where it is zero.

    ridge    0 and 0            l1    -t and t            not negative    -infinity and 0, or t with an l1
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamridge.errors import SolverError
from streamridge.kernels.codegen.pairs import HIGH, LOW
from streamridge.kernels.columns import Floats
from streamridge.kernels.solving.verdict import LARGEST_RESIDUAL
from streamridge.plugin import Problem
from streamridge.solving.system import System
from streamridge.store.records import Moments, Records


class Corner(NamedTuple):
    """What can hold a coefficient at exactly zero."""

    l1: Sequence[float]
    """One for each target."""
    nonnegative: bool

    def violations(self, problem: Problem, coef: Floats) -> Floats:
        """For each column of scaled coefficients, how far it is from the condition, relative to its size."""
        upper = problem.threshold
        lower = -np.inf if self.nonnegative else -upper
        pull = problem.cross - problem.gram @ coef - np.outer(problem.penalty, problem.alpha) * coef
        balanced = np.where(coef > 0, upper, np.where(coef < 0, lower, np.clip(pull, lower, upper)))
        worst = np.abs(pull - balanced).max(axis=0)
        sizes = np.linalg.norm(coef, axis=0) + np.linalg.norm(problem.cross, axis=0)
        relative: Floats = worst / np.where(sizes > 0, sizes, 1)
        return relative

    def check(self, problem: Problem, coef: Floats, name: str) -> None:
        if not np.all(self.violations(problem, coef) <= LARGEST_RESIDUAL):
            kind, advice = ("non-negative one", "positive") if self.nonnegative else ("one under this l1", "cd")
            raise SolverError(f"solver {name!r} returned an answer that is not the best {kind}; try {advice!r}")

    def crossed(self, system: System, before: Floats, after: Floats) -> np.ndarray:
        """Which of the coefficients, (k, p), have passed through a corner."""
        has_corner = self.nonnegative | (np.outer(self.l1, system.l1_factors) > 0)
        crossed: np.ndarray = has_corner & (np.sign(before) * np.sign(after) < 0)
        return crossed

    def smoothed(self, system: System, coef: Floats) -> Moments:
        """Moments whose plain ridge fit, on each target's nonzero features, is the best answer with these signs."""
        shape, values = system.centred
        if not any(self.l1):
            return system.centred
        records = Records(shape, values[None].copy())
        xy = records.field("products")[0, :, shape.p + 1 : shape.columns, : shape.p]
        high, shift = xy[HIGH].copy(), -np.sign(coef) * np.outer(self.l1, system.l1_factors) / 2
        xy[HIGH] = high + shift
        rounded_shift = xy[HIGH] - high  # what the sum lost goes to the low parts, as in `pairs.exact_sum`
        xy[LOW] += (high - (xy[HIGH] - rounded_shift)) + (shift - rounded_shift)
        return records.moments(0)


def corner_of(l1: Sequence[float], nonnegative: bool) -> Corner | None:
    return Corner(l1, bool(nonnegative)) if nonnegative or any(l1) else None
