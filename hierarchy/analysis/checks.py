"""`hy.check`: does the model's own account of the data hold?"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hierarchy import ops
from hierarchy.analysis.checking import population, priors, trials
from hierarchy.analysis.checking.replicates import Measured, Series, Study
from hierarchy.analysis.checking.verdicts import Statistic, Verdict
from hierarchy.analysis.contrasts import is_number
from hierarchy.analysis.finding import Finding, doubts_of, require_fit, seed_of
from hierarchy.errors import ModelError, listing
from hierarchy.fitting import Seed
from hierarchy.results.fit import Fit
from hierarchy.results.individuals import identities

_ASSUMPTIONS = {"Q": population.CHECKS, "trials": trials.CHECKS, "prior": priors.CHECKS}
_ADVICE = {
    "Q": "Consider a covariate or a group that explains this, or another distribution for the "
    "individuals, such as hy.StudentT or hy.Mixture.",
    "trials": "The model misses this, so the individuals' intervals may be too narrow or too wide.",
    "prior": "Check the prior's units and scale, and see with hy.sensitivity whether it matters.",
}
_ORDER = (
    "Trials were read in the table's order. If that is by item or condition and not by time, a "
    "pattern over trials means that the items or conditions differ, which the model leaves out. It "
    "then says nothing about learning or fatigue. Add them to the model, as the crossed_items "
    "template does, or sort the rows by time and check again."
)
_SMALLEST_ALPHA = 0.001
_FEWEST_REPLICATES = 600


@dataclass(frozen=True, eq=False, repr=False)
class Checks(Finding):
    """`table` has a row for each check: its assumption, verdict, p-value and a sentence."""

    alpha: float
    """Each check's false-alarm rate, at most."""
    statistics: dict[str, Statistic]
    """For each check that applies, its statistic in the data and in replicated studies."""
    individuals: pd.DataFrame
    """Those who do not fit, with a row for each check that names them."""
    predicted: pd.DataFrame
    """Each examined individual's average outcome, and its 95% range for a new individual."""
    order_note: str
    """If a failure may come from how the table is sorted, what it would then mean; else empty."""

    @property
    def failed(self) -> tuple[str, ...]:
        return tuple(name for name, statistic in self.statistics.items() if statistic.failed)

    @property
    def ok(self) -> bool:
        return not self.failed


def check(fit: Fit, *, alpha: float = 0.01, seed: Seed = None) -> Checks:
    """Tests the shape of Q, the independence of trials, and the prior, against the data.

    Each check sets a statistic of the data among those of studies drawn from the model. Trials are
    taken in the table's order, or in that of a sequential likelihood.

    Args:
        alpha: the highest rate at which each check fails although the model is right.
        seed: left out, the fit's own.
    """
    require_fit(fit)
    if not is_number(alpha) or not _SMALLEST_ALPHA <= alpha <= 0.5:
        raise ModelError(
            f"alpha is a false-alarm rate from {_SMALLEST_ALPHA} to 0.5, not {alpha!r}."
        )
    rng = np.random.default_rng([seed_of(fit, seed), 5])
    study = Study(fit, max(_FEWEST_REPLICATES, round(4 / alpha)) - 1, rng)
    result = _checked(study, float(alpha))
    result.warn()
    return result


@ops.quietly
def _checked(study: Study, alpha: float) -> Checks:
    fit, obstacle = study.fit, ""
    try:
        averages, ranges = (study.measured(x, _average) for x in ("individuals", "posterior"))
    except ModelError as error:
        averages, ranges, obstacle = [], [], str(error)
    verdicts = population.check_population(study, averages, obstacle, alpha)
    verdicts |= trials.check_trials(study, alpha) | priors.check_priors(study, alpha)
    table, misfits = _table(verdicts), _misfits(verdicts)
    # The dispersion of choices is that between stretches of rows, so it too rests on their order.
    ordered = ["drift", "streaks", *(["dispersion"] if study.has_choices else [])]
    suspect = not study.sequential and (table["verdict"][ordered] == "failed").any()
    note = _ORDER if suspect else ""
    return Checks(
        table,
        _reading(study, table, misfits, alpha, note),
        alpha,
        {name: verdict.statistic for name, verdict in verdicts.items() if verdict.statistic},
        _identified(fit, misfits),
        _identified(fit, _predicted(ranges, misfits)),
        note,
        doubts=doubts_of(fit),
        origins=(fit.fingerprint,),
    )


def _average(series: Series) -> dict[str, np.ndarray]:
    return {"average": series.total(series.values) / series.counts}


def _table(verdicts: dict[str, Verdict]) -> pd.DataFrame:
    rows = {}
    for assumption, names in _ASSUMPTIONS.items():
        for name in names:
            found = verdicts[name].statistic
            verdict = "does not apply" if not found else "failed" if found.failed else "passed"
            rows[name] = (
                assumption,
                verdict,
                found.p_value if found else np.nan,
                verdicts[name].detail,
            )
    columns = ["assumption", "verdict", "p_value", "detail"]
    return pd.DataFrame(list(rows.values()), pd.Index(rows, name="check"), columns)


def _misfits(verdicts: dict[str, Verdict]) -> pd.DataFrame:
    rows = [
        (misfit.individual, name, misfit.statistic, misfit.p_value)
        for name, verdict in verdicts.items()
        for misfit in verdict.misfits
    ]
    table = pd.DataFrame(rows, columns=["position", "check", "statistic", "p_value"])
    return table.sort_values("p_value", kind="stable").drop_duplicates(["position", "check"])


def _predicted(averages: list[Measured], misfits: pd.DataFrame) -> pd.DataFrame:
    columns = ["position", "outcome", "observed", "lower", "median", "upper", "misfit"]
    parts = []
    for each in averages:
        values, named = each.statistics["average"], np.isin(each.individuals, misfits["position"])
        ends = np.quantile(values[1:], [0.025, 0.5, 0.975], axis=0)
        cells = each.individuals, each.name, values[0], *ends, named
        parts.append(pd.DataFrame(dict(zip(columns, cells, strict=True))))
    return pd.concat(parts) if parts else pd.DataFrame(columns=columns)


def _identified(fit: Fit, table: pd.DataFrame) -> pd.DataFrame:
    """The table with the user's labels in place of positions in the design."""
    positions = table["position"].to_numpy(int)
    who = pd.DataFrame({level: labels[positions] for level, labels in identities(fit).items()})
    return pd.concat([who, table.drop(columns="position").reset_index(drop=True)], axis=1)


def _reading(
    study: Study, table: pd.DataFrame, misfits: pd.DataFrame, alpha: float, order_note: str
) -> str:
    failed, ran = table[table["verdict"] == "failed"], int(table["p_value"].notna().sum())
    everyone = study.fit.design.individuals
    if not ran:
        return "No check applies to this fit."
    lines = [
        f"{len(failed) or 'None'} of the {ran} checks that apply failed. If the model is right, "
        f"each fails at most about {100 * alpha:g}% of the time."
    ]
    if failed.empty:
        lines[0] += " A pass does not prove an assumption: small studies hide faults."
    for assumption, rows in failed.groupby("assumption", sort=False):
        found = (f"{name.capitalize()}: {detail}" for name, detail in rows["detail"].items())
        lines.append(" ".join([*found, _ADVICE[str(assumption)]]))
    lines += [order_note] if order_note else []
    for name, rows in misfits.groupby("check", sort=False):
        labels = everyone.labels[rows["position"].to_numpy(int)]
        more = f" ({len(labels):,} in all)" if len(labels) > 10 else ""
        lines.append(f"Individuals who do not fit ({name}): {listing(labels, 10)}{more}.")
    if len(study.design) < len(study.fit.design):
        lines.append(
            f"The checks used {len(study.design):,} of {len(study.fit.design):,} rows, from "
            f"{len(study.individuals):,} of {len(everyone):,} individuals."
            + ("" if study.whole else " Everyone was searched for far outliers.")
        )
    return "\n".join(lines)
