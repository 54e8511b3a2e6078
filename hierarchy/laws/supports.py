"""Sets of valid values, and the maps between each continuous set and the whole real line."""

from typing import ClassVar

import numpy as np

from hierarchy import ops
from hierarchy.laws.values import LARGEST_LOG, LogitValue, LogValue, Value
from hierarchy.ops import Array


class Support:
    """The real line. Subclasses narrow it."""

    words = "a finite number"
    discrete = False
    unconstrainable = True
    fewer: ClassVar[int] = 0
    """How many fewer free coordinates a vector has than elements."""

    def contains(self, x: Value) -> Array | None:
        """Where x is valid, or None if the way it was made guarantees that."""
        return None

    def constrain(self, u: Array, ndim: int = 0) -> tuple[Value, Array]:
        """The value at free coordinate u, and log |d value / du|."""
        return Value(u, ndim), 0.0

    def free(self, x: Array) -> Array:
        """The inverse of `constrain`."""
        return x


class Positive(Support):
    words = "a number above 0"

    def contains(self, x: Value) -> Array | None:
        return None if x.positive else x.value > 0

    def constrain(self, u: Array, ndim: int = 0) -> tuple[Value, Array]:
        return LogValue(u, ndim), u

    def free(self, x: Array) -> Array:
        return ops.log(x)


class NonNegative(Positive):
    words = "a number that is 0 or more"

    def contains(self, x: Value) -> Array | None:
        return None if x.positive else x.value >= 0


class OpenUnit(Support):
    words = "a number strictly between 0 and 1"

    def contains(self, x: Value) -> Array | None:
        return None if x.below_one else (x.value > 0) & (x.value < 1)

    def constrain(self, u: Array, ndim: int = 0) -> tuple[Value, Array]:
        x = LogitValue(u, ndim)
        return x, x.log + x.log1m

    def free(self, x: Array) -> Array:
        return ops.logit(x)


class Probability(OpenUnit):
    words = "a probability, from 0 to 1"

    def contains(self, x: Value) -> Array | None:
        return None if x.below_one else (x.value >= 0) & (x.value <= 1)


class Interval(Support):
    """Between two bounds, of which one may be None, and perhaps `within` another set."""

    words = "a number within the distribution's bounds"

    def __init__(
        self, lower: Array | None, upper: Array | None, within: Support | None = None
    ) -> None:
        self.lower, self.upper, self.within = lower, upper, within or Support()
        if isinstance(within, Positive | OpenUnit):
            self.words = f"{within.words}, within the distribution's bounds,"

    def contains(self, x: Value) -> Array:
        checks = [
            None if self.lower is None else x.value >= self.lower,
            None if self.upper is None else x.value <= self.upper,
            self.within.contains(x),
        ]
        return ops.all_of([check for check in checks if check is not None])

    def constrain(self, u: Array, ndim: int = 0) -> tuple[Value, Array]:
        if self.upper is None or self.lower is None:
            gap = LogValue(u).value
            x = self.lower + gap if self.upper is None else self.upper - gap
            # The gap stops growing at LARGEST_LOG, so its Jacobian must too.
            return Value(x, ndim), ops.minimum(u, LARGEST_LOG)
        share, jacobian = OPEN_UNIT.constrain(u)
        width = self.upper - self.lower
        return Value(self.lower + width * share.value, ndim), jacobian + ops.log(width)

    def free(self, x: Array) -> Array:
        if self.upper is None:
            return ops.log(x - self.lower)
        if self.lower is None:
            return ops.log(self.upper - x)
        return ops.log(x - self.lower) - ops.log(self.upper - x)


class Simplex(Support):
    """The free coordinates are log ratios to the last element."""

    words = "probabilities that sum to 1"
    fewer = 1

    def contains(self, x: Value) -> Array | None:
        if ops.is_tensor(x.raw):
            total, unsigned = x.value.sum(axis=-1), x.positive
        else:
            # NumPy is slow to reduce along a short last axis.
            total = np.einsum("...k->...", x.value)
            unsigned = x.positive or bool(np.all(x.value >= 0))
        sums_to_one = ops.absolute(total - 1) < 1e-5
        return sums_to_one if unsigned else sums_to_one & (x.value >= 0).all(axis=-1)

    def constrain(self, u: Array, ndim: int = 1) -> tuple[Value, Array]:
        logs = ops.log_softmax(ops.concatenate([u, 0 * u[..., :1]]))
        return LogValue(logs, 1), logs.sum(axis=-1)

    def free(self, x: Array) -> Array:
        return ops.log(x[..., :-1]) - ops.log(x[..., -1:])


class Whole(Support):
    """Whole numbers between two bounds."""

    discrete = True
    unconstrainable = False

    def __init__(self, words: str, lower: Array = 0, upper: Array = np.inf) -> None:
        self.words, self.lower, self.upper = words, lower, upper

    def contains(self, x: Value) -> Array:
        whole = ops.equal(x.value, ops.floor(x.value))
        return whole & (x.value >= self.lower) & (x.value <= self.upper)


class Unknown(Support):
    """A set that only PyMC knows how to unconstrain."""

    unconstrainable = False


REAL = Support()
POSITIVE = Positive()
NON_NEGATIVE = NonNegative()
OPEN_UNIT = OpenUnit()
PROBABILITY = Probability()
SIMPLEX = Simplex()
COUNT = Whole("a whole number, 0 or more")
INTEGER = Whole("a whole number", -np.inf)
BINARY = Whole("0 or 1", 0, 1)
UNKNOWN = Unknown()
