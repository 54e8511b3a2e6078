"""A standardised posterior as a PyMC model, compiled once for nutpie and reused for new data."""

import dataclasses
import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

import numpy as np
import nutpie
import pymc as pm

from hierarchy import ops
from hierarchy.sampling.standardised import Standardised

_KEPT = 16
_compiled: OrderedDict[Hashable, Any] = OrderedDict()
_lock = threading.Lock()


def pymc_model(posterior: Standardised) -> pm.Model:
    """The variable z and its density. Each array from the table or the guide is a `pm.Data`."""
    with pm.Model() as model:

        def data(array: np.ndarray) -> Any:
            name = f"data{len(model.data_vars)}"
            return pm.Data(name, np.array(array), shape=_static_shape(array))

        z = pm.Flat("z", shape=posterior.space.size)
        pm.Potential("density", posterior.log_density(z, data))
    return model


def _static_shape(array: np.ndarray) -> tuple[int | None, ...]:
    # PyTensor broadcasts only an axis that is declared to have length 1.
    return tuple(1 if length == 1 else None for length in np.shape(array))


@ops.quietly
def _arrays(posterior: Standardised) -> list[np.ndarray]:
    """What `pymc_model` would put in its `pm.Data`, in the same order."""
    arrays: list[np.ndarray] = []

    def data(array: np.ndarray) -> np.ndarray:
        arrays.append(np.asarray(array))
        return array

    posterior.log_density(np.zeros(posterior.space.size), data)
    return arrays


def compiled(posterior: Standardised) -> Any:
    arrays = _arrays(posterior)
    design, size = posterior.design, posterior.space.size
    key = (
        posterior.model,
        tuple((name, len(level)) for name, level in design.levels.items()),
        tuple(design.coords.items()),
        tuple(tuple(p.entry.name for p in block.leaders) for block in posterior.blocks),
        tuple(getattr(block, "weights", None) is None for block in posterior.likelihood.blocks),
        tuple((array.dtype.kind, _static_shape(array)) for array in arrays),
    )
    with _lock:
        if key not in _compiled:
            model = pymc_model(posterior)
            assert len(model.data_vars) == len(arrays)
            _compiled[key] = dataclasses.replace(
                nutpie.compile_pymc_model(model), initial_point_func=lambda seed: _start(seed, size)
            )
            if len(_compiled) > _KEPT:
                _compiled.popitem(last=False)
        _compiled.move_to_end(key)
        found = _compiled[key]
    used = (variable.name for variable in found.shared_var_keys)
    return found.with_data(**{name: arrays[int(name.removeprefix("data"))] for name in used})


def _start(seed: int, size: int) -> np.ndarray:
    """Overdispersed. nutpie asks again while a start is impossible, and some starts are near 0."""
    rng = np.random.default_rng(seed)
    return rng.uniform(-2, 2, size) * rng.choice([1, 1, 1, 0.3, 0.03])
