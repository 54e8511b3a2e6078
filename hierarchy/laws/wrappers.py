"""Distributions made from other distributions: truncated, censored and mixed.

On arrays they use their parts' SciPy functions. On tensors they hand over to PyMC, which has the
differentiable distribution functions.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from hierarchy import ops
from hierarchy.laws.law import Law
from hierarchy.laws.supports import (
    INTEGER,
    REAL,
    SIMPLEX,
    UNKNOWN,
    Interval,
    OpenUnit,
    Positive,
    Support,
    Whole,
)
from hierarchy.laws.values import Value
from hierarchy.ops import Array

_LEVELS = (np.arange(256) + 0.5) / 256


class Wrapper(Law):
    def __init__(self, parts: Sequence[Law], **given: Value | Array) -> None:
        self.parts = parts
        super().__init__(**given)

    def conditions(self) -> list[Array]:
        return []

    def kernel(self, x: Value) -> Array:
        if ops.is_tensor(x.raw):
            import pymc as pm

            return pm.logp(self.pymc(), x.value)
        return self.array_kernel(x)

    def array_kernel(self, x: Value) -> np.ndarray:
        raise NotImplementedError

    def _quantiles(self) -> np.ndarray:
        axes = np.ndim(self.ppf(0.5))
        return self.ppf(_LEVELS.reshape(-1, *[1] * axes))

    def mean(self) -> Array:
        return self._quantiles().mean(axis=0)

    def sd(self) -> Array:
        return self._quantiles().std(axis=0)

    def logcdf(self, x: Array) -> Array:
        return np.log(self.cdf(x))

    def logsf(self, x: Array) -> Array:
        return np.log1p(-self.cdf(x))


def _ends(support: Support) -> tuple[Array | None, Array | None]:
    if isinstance(support, Interval):
        return support.lower, support.upper
    if isinstance(support, OpenUnit):
        return 0.0, 1.0
    return (0.0, None) if isinstance(support, Positive) else (None, None)


def _tighter(a: Array | None, b: Array | None, pick: Any) -> Array | None:
    return b if a is None else a if b is None else pick(a, b)


class Bounded(Wrapper):
    def prepare(self, lower: Value | None = None, upper: Value | None = None) -> None:
        (self.inner,) = self.parts
        self.lower = -np.inf if lower is None else lower.value
        self.upper = np.inf if upper is None else upper.value
        inner = self.inner.support
        self.just_below = self.lower - 1 if inner.discrete else self.lower
        if isinstance(inner, Whole):
            bounds = ops.maximum(inner.lower, self.lower), ops.minimum(inner.upper, self.upper)
            self.support = Whole("a whole number within the distribution's bounds", *bounds)
        else:
            least, most = _ends(inner)
            self.support = Interval(
                _tighter(least, lower and lower.value, ops.maximum),
                _tighter(most, upper and upper.value, ops.minimum),
            )

    def pymc_arguments(self) -> dict[str, Any]:
        return {"dist": self.inner.pymc(), "lower": None, "upper": None} | super().pymc_arguments()


class Truncated(Bounded):
    """Values outside the bounds never occur."""

    def _log_mass(self) -> np.ndarray:
        """log P(within the bounds), from whichever tail keeps its digits."""
        below, upto = self.inner.logcdf(self.just_below), self.inner.logcdf(self.upper)
        onward, above = self.inner.logsf(self.just_below), self.inner.logsf(self.upper)
        return np.where(
            below < -0.7,
            upto + np.log(-np.expm1(below - upto)),
            onward + np.log(-np.expm1(above - onward)),
        )

    def array_kernel(self, x: Value) -> np.ndarray:
        return self.inner.logp(x) - self._log_mass()

    def cdf(self, x: Array) -> Array:
        below = self.inner.cdf(self.just_below)
        return np.clip((self.inner.cdf(x) - below) / np.exp(self._log_mass()), 0, 1)

    def ppf(self, p: Array) -> Array:
        mass = np.exp(self._log_mass())
        below = self.inner.cdf(self.just_below)
        x = self.inner.ppf(below + p * mass)
        if np.any(below > 1 - 1e-6):
            from_above = self.inner.isf(np.exp(self.inner.logsf(self.upper)) + (1 - p) * mass)
            x = np.where(below > 0.5, from_above, x)
        return np.clip(x, self.lower, self.upper)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.ppf(rng.random(shape))


class Censored(Bounded):
    """Values beyond a bound are recorded as that bound."""

    def array_kernel(self, x: Value) -> np.ndarray:
        density = self.inner.logp(x)
        if "lower" in self.given:
            density = np.where(x.value <= self.lower, self.inner.logcdf(self.lower), density)
        if "upper" in self.given:
            onward = self.inner.logsf(self.upper - self.inner.support.discrete)
            density = np.where(x.value >= self.upper, onward, density)
        return density

    def cdf(self, x: Array) -> Array:
        return np.where(x < self.lower, 0, np.where(x >= self.upper, 1, self.inner.cdf(x)))

    def ppf(self, p: Array) -> Array:
        return np.clip(self.inner.ppf(p), self.lower, self.upper)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return np.clip(self.inner.draw(rng, shape), self.lower, self.upper)


class Mixture(Wrapper):
    """Each value comes from one of the parts, chosen with probabilities `w`."""

    vectors = ("w",)

    def prepare(self, w: Value) -> None:
        self.w = w
        first, *others = (part.support for part in self.parts)
        if all(other is first for other in others):
            self.support = first
        elif first.discrete:
            self.support = INTEGER
        else:
            self.support = REAL if any(s is REAL for s in (first, *others)) else UNKNOWN

    def array_kernel(self, x: Value) -> np.ndarray:
        terms = [self.w.log[..., i] + part.logp(x) for i, part in enumerate(self.parts)]
        return np.where(SIMPLEX.contains(self.w), reduce(np.logaddexp, terms), -np.inf)

    def _average(self, of: Any) -> Array:
        return sum(self.w.value[..., i] * of(part) for i, part in enumerate(self.parts))

    def mean(self) -> Array:
        return self._average(lambda part: part.mean())

    def sd(self) -> Array:
        mean = self.mean()
        return np.sqrt(self._average(lambda part: part.sd() ** 2 + (part.mean() - mean) ** 2))

    def cdf(self, x: Array) -> Array:
        return self._average(lambda part: part.cdf(x))

    def ppf(self, p: Array) -> Array:
        ends = [part.ppf(p) for part in self.parts]
        return invert(self.cdf, p, reduce(np.minimum, ends), reduce(np.maximum, ends))

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        edges = np.cumsum(self.w.value, axis=-1)[..., :-1]
        chosen = (rng.random((*shape, 1)) >= edges).sum(axis=-1)
        return np.choose(chosen, [part.draw(rng, shape) for part in self.parts])

    def pymc_arguments(self) -> dict[str, Any]:
        return {"w": self.w.value, "comp_dists": [part.pymc() for part in self.parts]}


def invert(cdf: Any, p: Array, low: Array, high: Array, steps: int = 50) -> np.ndarray:
    """The least x in [low, high] with cdf(x) ≥ p, by bisection, which jumps do not upset."""
    for _ in range(steps):
        middle = (low + high) / 2
        enough = cdf(middle) >= p
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    return high


WRAPPERS = {law.__name__: law for law in (Truncated, Censored, Mixture)}
