"""Hands a PyTensor function to nutpie as a C callback.

`nutpie.compile_pymc_model` does the same for a PyMC model, but builds its wrappers anew in each
process, for some seconds. These are kept in PyTensor's disk cache, beside the function itself.
"""

from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from typing import Any

import numba
import numpy as np
from numba.types import CPointer, double, int64, uint64, voidptr
from nutpie.compile_pymc import CompiledPyMCModel, address_as_void_pointer
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS, compile_numba_function_src

type Callback = Any
"""A Numba `cfunc`."""

_FLOATS = CPointer(double)

# nutpie reads a positive status as a divergence, and 0 as success.
_DENSITY = """
def density(size, point, gradient, height, data):
    table = carray(data, {length}, np.int64)
    try:
        value, slope = function(carray(point, size), {arrays})
    except Exception:
        return 1
    height[0] = total = value.item()
    for i in range(size):
        gradient[i] = slope[i]
        total += slope[i]
    return 0 if np.isfinite(total) else 3
"""

_COPY = """
def copy(size, _, point, draw, data):
    for i in range(size):
        draw[i] = point[i]
    return 0
"""


def _cfunc(source: str, name: str, signature: Any, key: str | None, **names: Any) -> Callback:
    names |= {"np": np, "carray": numba.carray, "pointer": address_as_void_pointer}
    digest = key and sha256((key + source).encode()).hexdigest()
    function = compile_numba_function_src(source, name, globals() | names, cache_key=digest)
    return numba.cfunc(signature, cache=key is not None)(function)


def callback(function: Any) -> Callback:
    """`function(z, *arrays)` gives a log density and its gradient.

    The callback finds each array's address, then its shape, in a table of integers.
    """
    arrays, length = [], 0
    for symbol in function.maker.fgraph.inputs[1:]:
        shape = "".join(f"table[{length + 1 + axis}], " for axis in range(symbol.ndim))
        arrays.append(f"carray(pointer(table[{length}]), ({shape}), np.{symbol.dtype})")
        length += 1 + symbol.ndim
    jitted = function.vm.jit_fn
    return _cfunc(
        _DENSITY.format(length=length, arrays=", ".join(arrays)),
        "density",
        int64(uint64, _FLOATS, _FLOATS, _FLOATS, voidptr),
        CACHED_SRC_FUNCTIONS.get(jitted.py_func),
        function=jitted,
    )


@cache
def _copy() -> Callback:
    return _cfunc(_COPY, "copy", int64(uint64, uint64, _FLOATS, _FLOATS, voidptr), "copy")


def nutpie_model(density: Callback, arrays: Sequence[np.ndarray], size: int) -> Any:
    """A model of the one variable z. It owns copies of the arrays, which the table points into."""
    owned = [np.array(array, order="C") for array in arrays]
    table = [number for array in owned for number in (array.ctypes.data, *array.shape)]
    return CompiledPyMCModel(
        dims={},
        compiled_logp_func=density,
        compiled_expand_func=_copy(),
        initial_point_func=lambda seed: start(seed, size),
        shared_data={str(position): array for position, array in enumerate(owned)},
        shared_var_keys={},
        user_data=np.array(table, np.int64),
        n_expanded=size,
        shape_info=(["z"], [slice(0, size)], [(size,)]),
        logp_func=None,
        expand_func=None,
        _n_dim=size,
        _shapes={"z": (size,)},
        _coords={},
    )


def start(seed: int, size: int) -> np.ndarray:
    """Overdispersed. nutpie asks again while a start is impossible, and some starts are near 0."""
    rng = np.random.default_rng(seed)
    return rng.uniform(-2, 2, size) * rng.choice([1, 1, 1, 0.3, 0.03])
