"""What every distribution offers once its arguments have values."""

from typing import Any, ClassVar

import numpy as np

from hierarchy import ops
from hierarchy.laws.supports import REAL, Support
from hierarchy.laws.tails import log_tail
from hierarchy.laws.values import LogValue, Value, as_value
from hierarchy.ops import Array

TABLE: dict[str, type["Law"]] = {}
"""The distributions that need no compilation, by PyMC's name."""

HALF_LOG_2PI = 0.5 * np.log(2 * np.pi)


class Law:
    """A distribution at given arguments. A subclass that lists `domains` joins TABLE.

    The log density is `kernel(x) + constant(x)`. The constant involves data alone, so samplers
    skip it.
    """

    domains: ClassVar[dict[str, Support]] = {}
    """PyMC's parameters in PyMC's order, each with its valid values."""
    forms: ClassVar[tuple[str, ...]] = ()
    """The sets of parameters that go together, if not all of them."""
    defaults: ClassVar[dict[str, float]] = {}
    """Used where they complete the first form."""
    vectors: ClassVar[tuple[str, ...]] = ()
    """The parameters that run over categories."""
    proper: ClassVar[bool] = True
    sufficient: ClassVar[str | None] = None
    """What rows with equal arguments reduce to: "mean", "moments" or "log moments"."""
    multivariate = False
    support: Support = REAL

    def __init_subclass__(cls) -> None:
        if "domains" in vars(cls):
            TABLE[cls.__name__] = cls

    def __init__(self, **given: Value | Array) -> None:
        self.given = {name: as_value(x, int(name in self.vectors)) for name, x in given.items()}
        self.prepare(**self.given)

    def prepare(self, *_: Any, **given: Any) -> None:
        """Derive one set of parameters from whichever form was given."""

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def symbolic(self) -> bool:
        """Whether any argument is a tensor."""
        return ops.is_tensor(*(x.raw for x in self.given.values()))

    def kernel(self, x: Value) -> Array:
        """The part of the log density that involves parameters, for valid x and arguments."""
        raise NotImplementedError

    def constant(self, x: Value) -> Array:
        return 0.0

    def conditions(self) -> list[Array]:
        """What must hold for the arguments to be valid."""
        checks = (self.domains[name].contains(x) for name, x in self.given.items())
        return [check for check in checks if check is not None]

    def guarded(self, density: Array, *conditions: Array | None) -> Array:
        """`density`, and −∞ wherever an argument is invalid or a further condition fails."""
        checks = [*self.conditions(), *(check for check in conditions if check is not None)]
        checks = [check for check in checks if ops.is_tensor(check) or not np.all(check)]
        return ops.where(ops.all_of(checks), density, -np.inf) if checks else density

    def logp(self, x: Value | Array) -> Array:
        """The whole log density, −∞ outside the support."""
        x = as_value(x, int(self.multivariate))
        return self.guarded(self.kernel(x) + self.constant(x), self.support.contains(x))

    def guess(self) -> tuple[Array, Array] | None:
        """A rough centre and spread on the free scale of the support."""
        return None

    def scipy(self) -> tuple[Any, ...]:
        """The name of SciPy's counterpart, then its shapes, location and scale."""
        raise NotImplementedError

    def _ask(self, method: str, *x: Array, **options: Any) -> Array:
        from scipy import stats

        name, *arguments = self.scipy()
        return getattr(getattr(stats, name), method)(*x, *arguments, **options)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Draws of this full shape, event axes included."""
        return np.asarray(self._ask("rvs", size=shape, random_state=rng), float)

    def mean(self) -> Array:
        return self._ask("mean")

    def sd(self) -> Array:
        return self._ask("std")

    def cdf(self, x: Array) -> Array:
        return self._ask("cdf", x)

    def logcdf(self, x: Array) -> Array:
        name, *arguments = self.scipy()
        return log_tail(name, arguments, x, upper=False)

    def logsf(self, x: Array) -> Array:
        name, *arguments = self.scipy()
        return log_tail(name, arguments, x, upper=True)

    def ppf(self, p: Array) -> Array:
        return self._ask("ppf", p)

    def isf(self, p: Array) -> Array:
        return self._ask("isf", p)

    def pymc(self, name: str | None = None, **options: Any) -> Any:
        """PyMC's counterpart: a variable of the enclosing model if named, else a bare one."""
        import pymc as pm

        maker = getattr(pm, self.name)
        arguments = self.pymc_arguments() | options
        return maker.dist(**arguments) if name is None else maker(name, **arguments)

    def pymc_arguments(self) -> dict[str, Any]:
        return {name: x.value for name, x in self.given.items()}


def scale_from(sigma: Value | None, precision: Value | None) -> Value:
    if precision is not None:
        return LogValue(-0.5 * precision.log, precision.ndim)
    assert sigma is not None
    return sigma
