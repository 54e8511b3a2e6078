"""Runs slices of a large array job on threads. NumPy releases the interpreter lock in its loops."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from hierarchy import ops
from hierarchy.laws.values import Value

CACHE_ELEMENTS = 2**16
"""Temporaries of this many floats stay in the processor's cache."""

_WORTH_THREADS = 6
_blas_lock = threading.Lock()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def slices(count: int, width: int, elements: int = CACHE_ELEMENTS) -> list[slice]:
    """Slices of `count` rows, each of about `elements` values if a row has `width`."""
    step = max(1, elements // max(width, 1))
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def each[T, R](job: Callable[[T], R], parts: Sequence[T], threads: bool = True) -> list[R]:
    job = ops.quietly(job)
    if len(parts) < _WORTH_THREADS or not threads:
        return [job(part) for part in parts]
    with ThreadPoolExecutor(min(cores(), 8)) as pool:
        return list(pool.map(job, parts))


def each_seeded(
    job: Callable[[slice, np.random.Generator], None],
    parts: Sequence[slice],
    rng: np.random.Generator,
    threads: bool = True,
) -> None:
    """A generator for each slice makes the result the same on any number of threads."""
    each(lambda task: job(*task), list(zip(parts, rng.spawn(len(parts)), strict=True)), threads)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """After a product, BLAS's own threads spin for a while, and take the cores from ours."""
    # The limit is the whole process's, so overlapping callers would restore each other's.
    with _blas_lock, _thread_pools().limit(limits=1, user_api="blas"):
        yield


def draw_count(values: Mapping[str, Any]) -> int:
    """The length of the leading axis; 1 if nothing is unknown."""
    return max((len(x.raw if isinstance(x, Value) else x) for x in values.values()), default=1)


def some(values: Mapping[str, Any], draws: slice | np.ndarray) -> dict[str, Any]:
    """These draws of every entry."""
    return {
        name: x.map(lambda raw: raw[draws]) if isinstance(x, Value) else x[draws]
        for name, x in values.items()
    }
