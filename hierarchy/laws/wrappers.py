"""Distributions made from other distributions: truncated, censored and mixed.

On arrays they use their parts' SciPy functions. On tensors they hand over to PyMC, which has the
differentiable distribution functions.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy import special

from hierarchy import ops
from hierarchy.laws.bounded import BELOW_ONE
from hierarchy.laws.discrete import Categorical
from hierarchy.laws.law import Law
from hierarchy.laws.positive import Folded
from hierarchy.laws.supports import (
    INTEGER,
    NON_NEGATIVE,
    REAL,
    SIMPLEX,
    UNKNOWN,
    Interval,
    OpenUnit,
    Positive,
    Support,
    Whole,
)
from hierarchy.laws.tails import LEAST_LOG, SWAMPED
from hierarchy.laws.values import Value
from hierarchy.ops import Array

_FAR = 1e30
_SLIVER = -23.0
"""The log of a share of a tail so small that the density is level across it."""

_SCORES = np.linspace(-7, 7, 561)
"""Moments are sums over the quantiles at these normal scores, which reach far into the tails."""


def _with_plain_constants(variable: Any) -> Any:
    """PyMC knows a missing bound by its being the constant ±∞, but hides that behind added axes.

    It then works with the infinity, and the gradient is NaN.
    """
    import pytensor.tensor as pt
    from pytensor.graph import ancestors, graph_replace

    plain = {}
    for x in ancestors([variable]):
        inner = x
        while inner.owner and isinstance(inner.owner.op, pt.elemwise.DimShuffle):
            inner = inner.owner.inputs[0]
        if inner is not x and isinstance(inner, pt.TensorConstant) and inner.data.size == 1:
            plain[x] = pt.constant(inner.data.reshape((1,) * x.ndim), dtype=x.dtype)
    return graph_replace(variable, plain, strict=False)


class Wrapper(Law):
    def __init__(self, parts: Sequence[Law], **given: Value | Array) -> None:
        self.parts = parts
        super().__init__(**given)

    @property
    def symbolic(self) -> bool:
        return super().symbolic or any(part.symbolic for part in self.parts)

    def conditions(self) -> list[Array]:
        return [check for part in self.parts for check in part.conditions()]

    def kernel(self, x: Value) -> Array:
        if self.symbolic or ops.is_tensor(x.raw):
            import pymc as pm

            return pm.logp(_with_plain_constants(self.pymc()), x.value)
        return self.array_kernel(x)

    def array_kernel(self, x: Value) -> np.ndarray:
        raise NotImplementedError

    def cdf(self, x: Array) -> Array:
        return np.exp(self.logcdf(x))

    def isf(self, p: Array) -> Array:
        return self.ppf(1 - p)


def _log_difference(larger: Array, smaller: Array) -> np.ndarray:
    return np.where(smaller < larger, larger + np.log(-np.expm1(smaller - larger)), -np.inf)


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
        inner = self.inner.support
        self.step = int(inner.discrete)
        least, most = (bound.value if bound else None for bound in (lower, upper))
        if isinstance(inner, Whole):
            least = ops.ceil(least) if lower else None
            most = ops.floor(most) if upper else None
            bounds = (
                _tighter(inner.lower, least, ops.maximum),
                _tighter(inner.upper, most, ops.minimum),
            )
            self.support = Whole("a whole number within the distribution's bounds", *bounds)
        else:
            start, end = _ends(inner)
            bounds = _tighter(start, least, ops.maximum), _tighter(end, most, ops.minimum)
            self.support = Interval(*bounds, within=inner)
        self.bounds = {"lower": least, "upper": most}
        self.lower = -np.inf if least is None else least
        self.upper = np.inf if most is None else most

    def conditions(self) -> list[Array]:
        ordered = [self.lower < self.upper + self.step] if len(self.given) == 2 else []
        return super().conditions() + ordered

    def _within(self, x: Value, density: np.ndarray) -> np.ndarray:
        return np.where((x.value >= self.lower) & (x.value <= self.upper), density, -np.inf)

    def _expected(self, of: Callable[[np.ndarray], np.ndarray]) -> Array:
        levels = special.ndtr(_SCORES).reshape(-1, *[1] * np.ndim(self.ppf(0.5)))
        return np.average(of(self.ppf(levels)), axis=0, weights=np.exp(-(_SCORES**2) / 2))

    def mean(self) -> Array:
        return self._expected(lambda x: x)

    def sd(self) -> Array:
        mean = self.mean()
        return np.sqrt(self._expected(lambda x: (x - mean) ** 2))

    def pymc_arguments(self) -> dict[str, Any]:
        return {"dist": self.inner.pymc(), **self.bounds}


class Truncated(Bounded):
    """Values outside the bounds never occur."""

    def _between(self, after: Array, upto: Array) -> tuple[np.ndarray, np.ndarray]:
        """log P(after < x ≤ upto) before truncation, from whichever tail keeps its digits.

        Then the log of the smaller tail that holds that range.
        """
        below, through = self.inner.logcdf(after), self.inner.logcdf(upto)
        onward, beyond = self.inner.logsf(after), self.inner.logsf(upto)
        mass = np.where(
            below < -0.7, _log_difference(through, below), _log_difference(onward, beyond)
        )
        return mass, np.minimum(through, onward)

    @cached_property
    def _log_mass(self) -> np.ndarray:
        if "upper" not in self.given:
            return self.inner.logsf(self.lower - self.step)
        if "lower" not in self.given:
            return self.inner.logcdf(self.upper)
        mass, tail = self._between(self.lower - self.step, self.upper)
        if self.step or np.all(mass > _SLIVER):
            return mass
        # The tails at the two bounds may be too alike to subtract. Then the density is level.
        level = self.inner.logp((self.lower + self.upper) / 2) + np.log(self.upper - self.lower)
        return np.where(mass < tail + _SLIVER, level, mass)

    def array_kernel(self, x: Value) -> np.ndarray:
        density = self.inner.logp(x) - self._log_mass
        if self.step and np.any(swamped := self._log_mass < SWAMPED):
            # No digits are left of that difference, and every count is at the nearer bound.
            near = np.where(self.inner.mean() > self.upper, self.upper, self.lower)
            density = np.where(swamped, np.where(x.value == near, 0, -np.inf), density)
        return self._within(x, np.where(self._log_mass > -np.inf, density, -np.inf))

    def guess(self) -> tuple[Array, Array] | None:
        if self.symbolic or self.support.discrete:
            return None
        low, middle, high = (self.support.free(self.ppf(p)) for p in (0.16, 0.5, 0.84))
        return middle, np.abs(high - low) / 2

    def logcdf(self, x: Array) -> Array:
        return self._between(self.lower - self.step, np.minimum(x, self.upper))[0] - self._log_mass

    def logsf(self, x: Array) -> Array:
        return self._between(np.maximum(x, self.lower - self.step), self.upper)[0] - self._log_mass

    def ppf(self, p: Array) -> Array:
        mass = np.exp(self._log_mass)
        below = self.inner.cdf(self.lower - self.step)
        x = self.inner.ppf(np.minimum(below + p * mass, BELOW_ONE))
        if np.any(below > 0.99):
            from_above = self.inner.isf(np.exp(self.inner.logsf(self.upper)) + (1 - p) * mass)
            x = np.where(below > 0.5, from_above, x)
        if np.any(far := self._log_mass < LEAST_LOG):
            x = np.where(far, self._far_ppf(p), x)
        return np.clip(x, self.lower, self.upper)

    def _far_ppf(self, p: Array) -> np.ndarray:
        """Where the mass underflows, all of it lies beside the bound that is nearer the median."""
        median = self.inner.ppf(0.5)
        near = np.clip(median, self.lower, self.upper)
        other = np.clip(
            2 * near - median + 50 * self.step * np.sign(near - median), self.lower, self.upper
        )
        x = invert(self.cdf, p, np.minimum(near, other) - self.step, np.maximum(near, other), 80)
        return np.round(x) if self.step else x

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.ppf(rng.random(shape))

    def pymc_arguments(self) -> dict[str, Any]:
        if not isinstance(self.inner, Folded):
            return super().pymc_arguments()
        # PyMC has a distribution function for the whole t, but none for its half.
        lower = ops.maximum(self.lower, 0.0)
        return self.bounds | {"dist": self.inner.whole.pymc(), "lower": lower}

    def pymc(self, name: str | None = None, **options: Any) -> Any:
        if not isinstance(self.inner, Mixture):
            return super().pymc(name, **options)
        # PyMC truncates no mixture. So truncate its parts, and weigh each by the mass it keeps.
        parts = [Truncated([part], **self.given) for part in self.inner.parts]
        kept = self.inner.w.log + ops.stack([part._tensor_log_mass() for part in parts])
        return Mixture(parts, w=ops.exp(ops.log_softmax(kept))).pymc(name, **options)

    def _tensor_log_mass(self) -> Array:
        import pymc as pm

        whole, after = self.inner.pymc(), self.lower - self.step
        if "upper" not in self.given:
            return pm.logccdf(whole, after)
        upto = pm.logcdf(whole, self.upper)
        return pm.math.logdiffexp(upto, pm.logcdf(whole, after)) if "lower" in self.given else upto


class Censored(Bounded):
    """Values beyond a bound are recorded as that bound."""

    def array_kernel(self, x: Value) -> np.ndarray:
        density = self.inner.logp(x)
        if "lower" in self.given:
            density = np.where(x.value == self.lower, self.inner.logcdf(self.lower), density)
        if "upper" in self.given:
            onward = self.inner.logsf(self.upper - self.step)
            density = np.where(x.value == self.upper, onward, density)
        return self._within(x, density)

    def logcdf(self, x: Array) -> Array:
        return np.where(x < self.lower, -np.inf, np.where(x >= self.upper, 0, self.inner.logcdf(x)))

    def logsf(self, x: Array) -> Array:
        return np.where(x < self.lower, 0, np.where(x >= self.upper, -np.inf, self.inner.logsf(x)))

    def ppf(self, p: Array) -> Array:
        return np.clip(self.inner.ppf(p), self.lower, self.upper)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return np.clip(self.inner.draw(rng, shape), self.lower, self.upper)

    def pymc_arguments(self) -> dict[str, Any]:
        inner = self.inner
        if inner.name == "HalfStudentT":
            # PyMC has a distribution function for it only as a truncated t.
            inner = Truncated([inner], lower=0.0, upper=_FAR)
        elif isinstance(inner, Truncated) and inner.inner.name == "Normal":
            # With an infinite bound, PyMC's distribution function of it has a NaN gradient.
            inner = Truncated(inner.parts, **{"lower": -_FAR, "upper": _FAR} | inner.given)
        return {"dist": inner.pymc(), **self.bounds}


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
        elif all(isinstance(s, Positive) for s in (first, *others)):
            self.support = NON_NEGATIVE
        else:
            self.support = REAL if any(s is REAL for s in (first, *others)) else UNKNOWN

    def conditions(self) -> list[Array]:
        return [*super().conditions(), SIMPLEX.contains(self.w)]

    def _log_average(self, of: Callable[[Law], Array]) -> np.ndarray:
        terms = (self.w.log[..., i] + of(part) for i, part in enumerate(self.parts))
        return reduce(np.logaddexp, terms)

    def array_kernel(self, x: Value) -> np.ndarray:
        return self._log_average(lambda part: part.logp(x))

    def logcdf(self, x: Array) -> Array:
        return self._log_average(lambda part: part.logcdf(x))

    def logsf(self, x: Array) -> Array:
        return self._log_average(lambda part: part.logsf(x))

    def _average(self, of: Callable[[Law], Array]) -> Array:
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
        x = invert(self.cdf, p, reduce(np.minimum, ends), reduce(np.maximum, ends))
        return np.round(x) if self.support.discrete else x

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        chosen = Categorical(p=self.w).draw(rng, shape).astype(int)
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
