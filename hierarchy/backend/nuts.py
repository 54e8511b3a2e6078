"""Runs NUTS: nutpie directly on a compiled model, or any of PyMC's back ends."""

from typing import Any

import numpy as np
import nutpie

from hierarchy import parallel
from hierarchy.backend import compiled
from hierarchy.errors import ModelError
from hierarchy.sampling.standardised import Standardised

STATS = {
    "diverging": "diverging",
    "energy": "energy",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "depth": "tree_depth",
    "maxdepth_reached": "reached_max_treedepth",
    "logp": "lp",
    "mean_tree_accept": "acceptance_rate",
}
"""nutpie's name for each statistic, and PyMC's."""


def standardised(
    posterior: Standardised, *, sampler: str, low_rank: bool, **options: Any
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Draws of z (chains, draws, size) and the sampler's statistics."""
    adaptation = "low_rank" if low_rank else "diag"
    return _by_nutpie(compiled.compiled(posterior), adaptation=adaptation, **options)


def _by_nutpie(
    model: Any, *, chains: int, tune: int, draws: int, seed: int, **options: Any
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Left to itself, nutpie answers Ctrl-C with chains padded with NaN. Here it interrupts."""
    from tqdm.auto import tqdm

    progress: list[int] = [0]

    def note(each: list[Any]) -> None:
        progress[0] = sum(chain.finished_draws for chain in each)

    sampler = nutpie.sample(
        model,
        draws=draws,
        tune=tune,
        chains=chains,
        cores=min(chains, parallel.cores()),
        seed=seed,
        blocking=False,
        progress_bar=False,
        progress_callback=note,
        return_raw_trace=True,
        **options,
    )
    try:
        with tqdm(total=chains * (tune + draws), desc="NUTS", delay=3, leave=False) as bar:
            while True:
                try:
                    trace = sampler.wait(timeout=0.5)
                    break
                except TimeoutError:
                    bar.update(progress[0] - bar.n)
    except RuntimeError as error:
        raise ModelError(f"NUTS could not sample this model: {error}") from error
    except BaseException:
        sampler.cancel()
        raise
    return _unpacked(trace, tune)


def _unpacked(trace: Any, tune: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    import pyarrow

    positions, statistics = (
        [pyarrow.record_batch(b)[tune:] for b in x] for x in trace.get_arrow_trace()
    )
    z = np.stack([batch["z"].flatten().to_numpy().reshape(len(batch), -1) for batch in positions])
    return z, {
        ours: np.stack([batch[theirs].to_numpy(zero_copy_only=False) for batch in statistics])
        for theirs, ours in STATS.items()
    }
