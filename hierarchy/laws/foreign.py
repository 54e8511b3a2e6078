"""Any other PyMC distribution, reached through PyMC itself."""

import inspect
import warnings
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from hierarchy import ops
from hierarchy.errors import ModelError, choices
from hierarchy.laws.law import Law
from hierarchy.laws.supports import INTEGER, OPEN_UNIT, POSITIVE, REAL, UNKNOWN, Support
from hierarchy.laws.values import Value
from hierarchy.laws.wrappers import invert
from hierarchy.ops import Array

type Axes = tuple[tuple[str, int], ...]
"""Each argument's name and its number of event axes."""


def parameter_names(name: str) -> list[str]:
    """The parameters of PyMC's distribution of this name, in order."""
    import pymc as pm

    known = [n for n in pm.distributions.__all__ if hasattr(getattr(pm, n, None), "dist")]
    if name not in known:
        raise ModelError(f'PyMC has no distribution "{name}". {choices(name, sorted(known), 120)}')
    maker = getattr(pm, name)
    # Some, such as OrderedLogistic, forward `dist` to a private class and list theirs in __new__.
    for function in (maker.dist, maker.__new__):
        parameters = inspect.signature(function).parameters.values()
        names = [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        if names := [n for n in names if n not in ("cls", "name", "size", "shape", "dims")]:
            return names
    return []


@dataclass(frozen=True)
class Traits:
    support: Support
    multivariate: bool
    ndim: int


def _symbols(axes: Axes, batch: int) -> dict[str, Any]:
    import pytensor.tensor as pt

    return {name: pt.tensor(name, shape=(None,) * (batch + ndim)) for name, ndim in axes}


@cache
def traits(name: str, axes: Axes) -> Traits:
    import pymc as pm
    from pymc.distributions import transforms

    try:
        variable = getattr(pm, name).dist(**_symbols(axes, 0))
    except (TypeError, ValueError, NotImplementedError) as error:
        valid = ", ".join(parameter_names(name))
        raise ModelError(f"PyMC refuses this {name}: {error}. Its parameters: {valid}.") from None
    op = variable.owner.op
    with warnings.catch_warnings(action="ignore"):  # that a hurdle has none, which is no fault
        transform = type(transforms._default_transform(op, variable)).__name__
    support = {"NoneType": REAL, "LogTransform": POSITIVE, "LogOddsTransform": OPEN_UNIT}.get(
        transform, UNKNOWN
    )
    if variable.dtype.startswith("int"):
        support = INTEGER
    return Traits(support, bool(getattr(op, "ndim_supp", 0)), variable.ndim)


@cache
def _function(name: str, axes: Axes, what: str) -> Any:
    """`logp`, `logcdf` or `draw` over one batch axis. It runs on NumPy and compiles nothing."""
    import pymc as pm
    from pymc.logprob.utils import local_check_parameter_to_ninf_switch
    from pymc.pytensorf import collect_default_updates, compile
    from pytensor.graph import rewrite_graph, vectorize_graph
    from pytensor.graph.rewriting.basic import in2out

    symbols = _symbols(axes, int(what == "draw"))
    variable = getattr(pm, name).dist(**symbols)
    if what == "draw":
        function = compile(list(symbols.values()), variable, mode="FAST_COMPILE")
        return function, list(collect_default_updates([variable]))
    inputs = [*symbols.values(), *_symbols((("x", variable.ndim),), 0).values()]
    try:
        density = getattr(pm, what)(variable, inputs[-1])
    except NotImplementedError:
        raise ModelError(f"PyMC has no {what} for {name}, and this model needs it.") from None
    # PyMC gives a whole batch −∞ for one invalid argument. So check one point, and then batch.
    density = rewrite_graph(
        density, include=(), custom_rewrite=in2out(local_check_parameter_to_ninf_switch)
    )
    batched = {x: x.type.clone(shape=(None, *x.type.shape))() for x in inputs}
    density = vectorize_graph(density, batched)
    return compile(list(batched.values()), density, mode="FAST_COMPILE", on_unused_input="ignore")


class Foreign(Law):
    def __init__(self, name: str, event_ndim: int, /, **given: Value) -> None:
        self._name = name
        self.given = given
        # An elementwise vector is a batch of scalars to PyMC.
        core = traits(name, tuple((key, x.ndim) for key, x in given.items()))
        self.support, self.multivariate = core.support, core.multivariate
        if event_ndim and not self.multivariate:
            self.given = {key: Value(x.widen(event_ndim).value) for key, x in given.items()}
        self.axes: Axes = tuple((key, x.ndim) for key, x in self.given.items())

    @property
    def name(self) -> str:
        return self._name

    def conditions(self) -> list[Array]:
        return []

    def _flattened(self, values: list[Value], *batch: int) -> tuple[list[np.ndarray], Any]:
        arrays = [np.asarray(x.value, float) for x in values]
        splits = [a.ndim - x.ndim for a, x in zip(arrays, values, strict=True)]
        pairs = list(zip(arrays, splits, strict=True))
        shape = np.broadcast_shapes(batch, *(a.shape[:n] for a, n in pairs))
        flat = [
            np.broadcast_to(a, shape + a.shape[n:]).reshape(-1, *a.shape[n:]).copy()
            for a, n in pairs
        ]
        return flat, shape

    def _at(self, what: str, x: Array) -> np.ndarray:
        flat, shape = self._flattened([*self.given.values(), Value(x, int(self.multivariate))])
        return _function(self.name, self.axes, what)(*flat).reshape(shape)

    def kernel(self, x: Value) -> Array:
        if self.symbolic or ops.is_tensor(x.raw):
            import pymc as pm

            return pm.logp(self.pymc(), x.value)
        return self._at("logp", x.value)

    def logcdf(self, x: Array) -> Array:
        finite, x = np.isfinite(x), np.floor(x) if self.support.discrete else x
        return np.where(finite, self._at("logcdf", np.where(finite, x, 1)), np.minimum(x, 0))

    def cdf(self, x: Array) -> Array:
        return np.exp(self.logcdf(x))

    def logsf(self, x: Array) -> Array:
        return np.log(-np.expm1(self.logcdf(x)))

    def ppf(self, p: Array) -> Array:
        # Bisecting on asinh(x) spans every magnitude.
        x = np.sinh(invert(lambda t: self.cdf(np.sinh(t)), p, -50.0, 50.0))
        return np.round(x) if self.support.discrete else x

    def isf(self, p: Array) -> Array:
        return self.ppf(1 - p)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        batch = shape[:-1] if self.multivariate else shape
        flat, _ = self._flattened(list(self.given.values()), *batch)
        function, generators = _function(self.name, self.axes, "draw")
        for generator in generators:
            generator.set_value(np.random.default_rng(rng.integers(2**63)))
        return np.asarray(function(*flat), float).reshape(shape)

    def scipy(self) -> tuple[Any, ...]:
        raise NotImplementedError(f"{self.name} has no closed-form moments here")
