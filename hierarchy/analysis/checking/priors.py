"""Does the prior conflict with the data?"""

from collections.abc import Iterator

import numpy as np

from hierarchy import parallel
from hierarchy.analysis.checking.pivots import pivot_scores
from hierarchy.analysis.checking.population import groups_among
from hierarchy.analysis.checking.replicates import Measured, Series, Study
from hierarchy.analysis.checking.verdicts import Candidate, Verdict, judged
from hierarchy.data.scope import Site
from hierarchy.description.entries import GROUP, SHARED
from hierarchy.errors import ModelError

CHECKS = ("prior predictive", "prior conflict")

_LEAST_LEARNED = 0.1
_MOST_UNKNOWNS = 2000


def check_priors(study: Study, alpha: float) -> dict[str, Verdict]:
    if study.fit.method == "empirical":
        return dict.fromkeys(CHECKS, Verdict("Empirical Bayes takes γ from the data alone."))
    otherwise = "No unknown above the individuals has a proper, continuous prior."
    return {
        "prior predictive": _predictive(study, alpha),
        "prior conflict": judged(list(_conflicts(study)), alpha, otherwise),
    }


def _predictive(study: Study, alpha: float) -> Verdict:
    """Could a study like this one have come from the prior?"""
    if not study.model.proper:
        return Verdict("The prior is improper, so it predicts nothing.")
    try:
        measured = study.measured("prior", _measure)
    except ModelError as error:
        return Verdict(str(error))
    expects = "The prior expects a"
    candidates = [
        Candidate(label, values, f"{expects} lower {label}", f"{expects} higher {label}")
        for each in measured
        for label, values in _features(study, each)
    ]
    return judged(candidates, alpha, "There are no outcomes.")


def _measure(series: Series) -> dict[str, np.ndarray]:
    average = series.total(series.values) / series.counts
    if series.binary:
        return {"average": average}
    squares = series.total((series.values - series.spread(average)) ** 2)
    return {"average": average, "squares": squares}


def _features(study: Study, each: Measured) -> Iterator[tuple[str, np.ndarray]]:
    for where, places in groups_among(study, each.individuals, 1).items():
        averages, name = each.statistics["average"][:, places], each.name + where
        yield f"average of {name}", averages.mean(axis=1)
        if len(places) > 1:
            yield f"sd between individuals of {name}", averages.std(axis=1, ddof=1)
        if not each.binary and (freedom := (each.counts[places] - 1).sum()):
            squares = each.statistics["squares"][:, places].sum(axis=1)
            yield f"sd within individuals of {name}", np.sqrt(squares / freedom)


def _conflicts(study: Study) -> Iterator[Candidate]:
    """How far the data moved each unknown, against how far they were expected to.

    On the scale where the prior is standard normal, a posterior with variance v has a mean whose
    own variance, over data from the prior, is about 1 − v.
    """
    fit = study.fit
    gamma = parallel.some(fit.gamma, study.draws if _many(study) else slice(None))
    found = []
    for entry in (e for e in study.model.gamma if e.level in (SHARED, GROUP)):
        site = Site.of(fit.design, entry.level)
        labels = fit.design.levels[entry.level].labels
        for name, scores in pivot_scores(fit, entry, site, gamma):
            name = name.replace("_partial_", "corr_")
            moved = scores.mean(axis=0) / np.sqrt(
                np.maximum(1 - scores.var(axis=0), _LEAST_LEARNED)
            )
            where = (f' in "{x}"' if fit.design.has_axis(entry.level) else "" for x in labels)
            found += [(name + phrase, z) for phrase, z in zip(where, moved, strict=True)]
    for name, z in found[:_MOST_UNKNOWNS]:
        values = np.append(z, study.rng.standard_normal(study.replicates))
        high, low = (f"The data want a {x} {name} than its prior does" for x in ("higher", "lower"))
        yield Candidate(f"shift of {name} from its prior", values, high, low)


def _many(study: Study) -> bool:
    return sum(x[0].size for x in study.fit.gamma.values()) > 100
