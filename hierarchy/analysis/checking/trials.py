"""Are an individual's trials independent given θ?

Replicates keep a draw of each individual's θ and have new rows. The statistics look only at how
residuals differ within an individual, which says little about θ.
"""

import numpy as np

from hierarchy.analysis.checking.replicates import Measured, Series, Study
from hierarchy.analysis.checking.verdicts import (
    Candidate,
    Verdict,
    judged,
    largest,
    mid_ranks,
    normal_scores,
)
from hierarchy.errors import ModelError

CHECKS = ("drift", "streaks", "dispersion", "tails")

_BLOCKS = 4
_FEWEST_ROWS = {"drift": 3, "streaks": 4, "dispersion": 2, "blocks": 2 * _BLOCKS, "tails": 5}
_WORDS = {
    "drift": (
        "trend of {}",
        "On average {} rises over the trials",
        "On average {} falls over the trials",
    ),
    "streaks": (
        "correlation of successive {}",
        "Successive values of {} are too alike",
        "Successive values of {} alternate too often",
    ),
    "dispersion": (
        "variance of {}",
        "Within individuals, {} varies more than the model allows",
        "Within individuals, {} varies less than the model expects",
    ),
    "blocks": (
        "variance of {} between quarters of the trials",
        "Between stretches of trials, {} varies more than the model allows",
        "Between stretches of trials, {} varies less than the model expects",
    ),
    "tails": (
        "kurtosis of {}",
        "Single trials of {} lie further out than the model allows",
        "Within individuals, {} has shorter tails than the model expects",
    ),
}


def check_trials(study: Study, alpha: float) -> dict[str, Verdict]:
    if len(study.design) == len(study.individuals) and study.design.weights is None:
        return dict.fromkeys(CHECKS, Verdict("Each individual has a single row."))
    try:
        measured = study.measured("rows", _measure)
    except ModelError as error:
        return dict.fromkeys(CHECKS, Verdict(str(error)))
    verdicts = {}
    for check in CHECKS:
        kinds = (check, "blocks") if check == "dispersion" else (check,)
        candidates = [c for each in measured for kind in kinds for c in _candidates(each, kind)]
        binary = all(each.binary for each in measured)
        fewest = _FEWEST_ROWS[kinds[-1] if binary else check]
        otherwise = f"No individual has the {fewest} rows that it takes."
        if binary and check == "tails":
            otherwise = "A choice has no tails."
        verdicts[check] = judged(candidates, alpha, otherwise)
    return verdicts


def _measure(series: Series) -> dict[str, np.ndarray]:
    residuals = series.values - series.values.mean(axis=0)
    sd = np.sqrt(np.einsum("sr,sr->r", residuals, residuals) / len(residuals))
    sd = np.where(sd > 0, sd, 1.0)
    level = series.total(residuals) / series.total(sd**2)
    residuals /= sd
    residuals -= series.spread(level) * sd
    squares = residuals**2
    size = series.total(squares) + 1e-12

    length = series.spread(series.counts)
    place = np.arange(len(length)) - series.spread(np.cumsum(series.counts) - series.counts)
    neighbours = residuals * np.roll(residuals, 1, axis=1)
    neighbours[:, place == 0] = 0
    found = {
        "drift": series.total(residuals * ((place + 0.5) / length - 0.5)) / np.sqrt(size),
        "streaks": series.total(neighbours) / size,
    }
    if not series.binary:
        return found | {"dispersion": size, "tails": series.total(squares**2) / size**2}
    # A choice's variance is fixed by its mean, so excess shows only between blocks of choices.
    starts = np.flatnonzero((np.diff(place * _BLOCKS // length, prepend=-1) != 0) | (place == 0))
    blocks = np.add.reduceat(residuals, starts, axis=1) ** 2 / np.diff(starts, append=len(place))
    between = np.add.reduceat(blocks, np.flatnonzero(place[starts] == 0), axis=1)
    return found | {"blocks": between / size}


def _candidates(measured: Measured, kind: str) -> list[Candidate]:
    """A fault that all share, one that differs between individuals, and one that few have."""
    enough = measured.counts >= _FEWEST_ROWS[kind]
    if kind not in measured.statistics or not enough.any():
        return []
    values = measured.statistics[kind][:, enough]
    label, high, low = (text.format(measured.name) for text in _WORDS[kind])
    ranks = mid_ranks(values)
    # Unlike a normal score, a rank has no bias that could add up over thousands of individuals.
    weights = np.sqrt(measured.counts[enough] - 1)
    shared = Candidate(f"{label}: mean rank", ranks @ weights / weights.sum(), high, low)
    if enough.sum() == 1:
        return [Candidate(label, values[:, 0], high, low)]
    scores = np.abs(normal_scores(values, ranks))
    meaning = f"Some individuals stand out in the {label}"
    return [
        shared,
        Candidate(f"{label}: mean squared score", (scores**2).mean(axis=1), meaning),
        largest(f"{label}: largest score", scores, meaning, measured.individuals[enough]),
    ]
