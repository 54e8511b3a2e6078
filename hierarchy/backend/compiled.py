"""A standardised posterior's density and gradient, compiled once and reused for new data.

Every array from the table or the guide is an input of the graph, so one compiled function serves
all data sets of one structure.
"""

import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph import rewrite_graph

from hierarchy import ops
from hierarchy.backend import fusion, native
from hierarchy.data.sequences import Sequences
from hierarchy.ops import Array
from hierarchy.sampling.standardised import Standardised

_KEPT = 32
_compiled: OrderedDict[Hashable, native.Callback] = OrderedDict()
_lock = threading.Lock()


class _Inputs:
    """Stands in for `data`, and lists the distinct arrays that a density asks for."""

    def __init__(self, convert: Callable[[np.ndarray], Any]) -> None:
        self.convert = convert
        self.arrays: list[np.ndarray] = []
        self.converted: list[Any] = []
        self.order: list[int] = []
        self._positions: dict[int, int] = {}

    def __call__(self, array: np.ndarray) -> Any:
        position = self._positions.setdefault(id(array), len(self.arrays))
        if position == len(self.arrays):
            self.arrays.append(array)
            self.converted.append(self.convert(array))
        self.order.append(position)
        return self.converted[position]

    @property
    def signature(self) -> Hashable:
        return tuple(self.order), tuple(_type(array) for array in self.arrays)


def _type(array: np.ndarray) -> tuple[str, tuple[int | None, ...]]:
    # PyTensor broadcasts only an axis that is declared to have length 1.
    return array.dtype.name, tuple(1 if length == 1 else None for length in array.shape)


def _symbol(array: np.ndarray) -> Any:
    dtype, shape = _type(array)
    return pt.tensor(dtype=dtype, shape=shape)


def _density(posterior: Standardised, z: Array, data: _Inputs) -> Array:
    """`posterior.log_density`, with a kernel for each outcome."""
    values, _, terms = posterior.walk(posterior.scores(z), data=data)
    values = posterior.completed(values, data)
    sums, rows = [pt.sum(term) for _, term in terms + posterior.potentials(values, data)], []
    for block in posterior.likelihood.blocks:
        if isinstance(block, Sequences):
            sums.append(fusion.sequences_summed(block.recurrence(values, data), z))
        else:
            rows.append(block.log_density(values, data=data))
    # In PyMC's own densities, an invalid argument must give −∞ rather than an error. Naming this
    # rewrite before PyMC has registered it would make PyMC's import fail.
    checks = ["local_check_parameter_to_ninf_switch"] if "pymc" in sys.modules else []
    rest, *rows = rewrite_graph([sum(sums), *rows], ["canonicalize", "stabilize", *checks])
    return sum((fusion.rows_summed(term, z) for term in rows), rest)


def _compile(posterior: Standardised, expected: Hashable) -> native.Callback:
    inputs, z = _Inputs(_symbol), pt.vector("z", shape=(posterior.space.size,))
    density = _density(posterior, z, inputs)
    assert inputs.signature == expected, "arrays and tensors must ask for the same data"
    gradient = pytensor.grad(density, z, disconnected_inputs="ignore")
    function = pytensor.function(
        [z, *inputs.converted], [density, gradient], mode="NUMBA", on_unused_input="ignore"
    )
    return native.callback(function)


@ops.quietly
def compiled(posterior: Standardised) -> native.Target:
    inputs, design = _Inputs(lambda array: array), posterior.design
    posterior.log_density(np.zeros(posterior.space.size), inputs)
    key = (
        posterior.model,
        tuple((name, len(level)) for name, level in design.levels.items()),
        tuple(design.coords.items()),
        tuple(tuple(p.entry.name for p in block.leaders) for block in posterior.blocks),
        tuple(getattr(block, "weights", None) is None for block in posterior.likelihood.blocks),
        inputs.signature,
    )
    with _lock:
        if key not in _compiled:
            _compiled[key] = _compile(posterior, inputs.signature)
            if len(_compiled) > _KEPT:
                _compiled.popitem(last=False)
        _compiled.move_to_end(key)
        found = _compiled[key]
    return native.Target(found, inputs.arrays, posterior.space.size)
