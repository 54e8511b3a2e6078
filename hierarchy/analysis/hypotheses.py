"""`hy.hypotheses`: several statements about the unknowns, weighed in one framework."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from hierarchy.analysis.contrasts import check_posterior, is_number
from hierarchy.analysis.factors import IMPROPER, Weighing, number_in_words
from hierarchy.analysis.finding import Finding, doubts_of, seed_of
from hierarchy.analysis.mass.density import location_and_spread
from hierarchy.analysis.mass.measures import Measure, finite_exp
from hierarchy.analysis.mass.probes import Probe
from hierarchy.analysis.mass.regions import RELATIONS, Comparison, Intersection, Region, none_of
from hierarchy.description.entries import SHARED
from hierarchy.description.nodes import Call, Node
from hierarchy.errors import ModelError, choices, listing
from hierarchy.fitting import Seed
from hierarchy.results.fit import Fit
from hierarchy.results.quantities import Quantity

REST = "none of these"
_LOGICAL = ("and", "or", "not")


@dataclass(frozen=True, eq=False, repr=False)
class Hypotheses(Finding):
    """A row for each hypothesis. `bf` is against its own complement."""


def hypotheses(
    fit: Fit,
    statements: Mapping[str, str],
    *,
    weights: Mapping[str, float] | None = None,
    seed: Seed = None,
) -> Hypotheses:
    """Each statement's prior and posterior mass, and its Bayes factor against its complement.

    Args:
        statements: comparisons by name, joined by `and`, `or` and `not`, such as
            `{"ordered": "mean(theta)['A'] > mean(theta)['B'] > mean(theta)['C']"}`.
        weights: each one's prior weight. `probability` is then proportional to weight × posterior
            mass / prior mass. What the weights leave of 1 goes to "none of these", if that is
            possible. Without weights, `probability` is the posterior mass.
        seed: left out, the fit's own.
    """
    check_posterior(fit)
    if not isinstance(statements, Mapping) or not statements or REST in statements:
        raise ModelError(
            f"Expected a dict of named statements, such as {{'positive': 'mu > 0'}}, not "
            f'{statements!r:.80}. The name "{REST}" is reserved.'
        )
    shares = None if weights is None else _checked_weights(fit, weights, statements)
    stream = seed_of(fit, seed)
    nodes = {name: _statement(fit, text) for name, text in statements.items()}
    weighings = {}
    for name, node in nodes.items():
        if not (weighing := _weighed(fit, node, stream)):
            raise ModelError(
                f'"{name}" is true under all of the prior or under none of it, so data cannot '
                'bear on it. For near equality, write "abs(a - b) < epsilon".'
            )
        weighings[name] = weighing
    texts = dict(statements)
    if shares is not None and (left := 1 - sum(shares.values())) > 1e-9:
        first, *others = (Call("not", (node,)) for node in nodes.values())
        for other in others:
            first = Call("and", (first, other))
        if rest := _weighed(fit, first, stream):
            weighings[REST], shares[REST], texts[REST] = rest, left, ""
    rows = [{"expression": texts[name], **w.figures("bf")} for name, w in weighings.items()]
    table = pd.DataFrame(rows, index=pd.Index(list(weighings), name="hypothesis"))
    lines = [
        f'"{name}" holds {w.masses_in_words()}. '
        + (w.in_words(f'"{name}"', "its complement") if w.factor else "")
        for name, w in weighings.items()
    ]
    if shares is None:
        table["probability"] = table["posterior_mass"]
    else:
        weight = np.array([shares[name] for name in weighings]) / sum(shares.values())
        logs = _log_probabilities(weight, list(weighings.values()))
        table["weight"], table["probability"] = (
            weight,
            np.where(weight, [*map(finite_exp, logs)], 0),
        )
        lines.append(
            f'Under your weights, "{table.index[logs.argmax()]}" is the most probable, at '
            f"{number_in_words(logs.max())}."
            + (" That rests on bounds, so it is not exact." if table["bound"].any() else "")
        )
    doubts = [doubt for name, w in weighings.items() for doubt in w.doubts(f'"{name}"')]
    reading = "\n".join(line.strip() for line in lines + ([] if fit.model.proper else [IMPROPER]))
    result = Hypotheses(
        table, reading, doubts=(*doubts_of(fit), *doubts), origins=(fit.fingerprint,)
    )
    result.warn()
    return result


def _checked_weights(fit: Fit, weights: Mapping[str, float], names: Mapping) -> dict[str, float]:
    if not isinstance(weights, Mapping):
        raise ModelError(f"weights is a dict with a number for each hypothesis, not {weights!r}.")
    for name in weights.keys() - names.keys():
        raise ModelError(f'There is no hypothesis "{name}" to weigh. {choices(name, names)}')
    if absent := [name for name in names if name not in weights]:
        raise ModelError(
            f"Each hypothesis needs a weight, and there is none for {listing(absent)}."
        )
    if not all(is_number(x) and 0 <= x < np.inf for x in weights.values()) or not any(
        weights.values()
    ):
        raise ModelError(f"Weights are finite, 0 or more, and not all 0; these are {weights!r}.")
    if not fit.model.proper:
        raise ModelError(f"{IMPROPER} Use proper priors, or leave the weights out.")
    return dict(weights)


def _log_probabilities(weights: np.ndarray, weighings: list[Weighing]) -> np.ndarray:
    """Each hypothesis is the model with its prior cut down to where the statement holds."""
    support = [w.posterior.log_mass - w.prior.log_mass for w in weighings if w.prior]
    with np.errstate(divide="ignore"):
        return special.log_softmax(np.log(weights) + support)


def _statement(fit: Fit, text: str) -> Node:
    quantity = Quantity(fit.model, fit.design, text)
    if quantity.axes or (quantity.level != SHARED and fit.design.size(quantity.level) > 1):
        raise ModelError(
            f'"{text}" is one statement for each of several groups, units or elements. Pick them '
            "by label, as in \"mean(theta)['A'] > mean(theta)['B']\"."
        )
    if quantity.needs_individuals and not all(e.name in fit.values for e in fit.model.theta):
        raise ModelError(
            f'"{text}" is about individuals, and this fit is too large to hold their draws. Use '
            "hy.draw_individuals."
        )
    return quantity.node


def _comparisons(node: Node) -> list[Call]:
    if isinstance(node, Call) and node.function in _LOGICAL:
        return [found for part in node.arguments for found in _comparisons(part)]
    if not (isinstance(node, Call) and node.function in RELATIONS):
        raise ModelError(f'"{node}" is not true or false. Compare it, as in "{node} > 0".')
    return [node]


def _region(node: Node, simple: Mapping[Node, Region]) -> Region:
    if node in simple:
        return simple[node]
    assert isinstance(node, Call)
    parts = [_region(part, simple) for part in node.arguments]
    if node.function == "not":
        return ~parts[0]
    return Intersection(tuple(parts)) if node.function == "and" else ~none_of(*parts)


def _weighed(fit: Fit, node: Node, seed: int) -> Weighing | None:
    """None if the prior leaves no doubt about the statement, as far as can be found."""
    comparisons = list(dict.fromkeys(_comparisons(node)))
    gaps = [Quantity(fit.model, fit.design, Call("-", each.arguments)) for each in comparisons]
    probe = Probe(gaps, {0: 1.0})
    posterior = Measure.posterior([fit], [probe], seed)
    for each, gap in zip(comparisons, posterior.draws.T, strict=True):
        if each.function in ("==", "!=") and gap.all() and not np.all(gap == np.round(gap)):
            raise ModelError(
                f'"{each}" asks for exact equality, which has no mass. Write '
                '"abs(a - b) < epsilon", or use hy.epsilon_test.'
            )
    units = location_and_spread(posterior.draws)[1]
    simple = {
        each: Comparison(i, each.function, unit=units[i]) for i, each in enumerate(comparisons)
    }
    region = _region(node, simple)  # type: ignore[arg-type]
    if not fit.model.proper:
        return Weighing(posterior.odds(region), None)
    before = Measure.prior([probe], seed).odds(region)
    if before.side and posterior.counted(region).side == before.side:
        return None
    return Weighing(posterior.odds(region), before)
