"""A joint-distribution test of the Gibbs steps (Geweke, 2004). Run: python calibration/geweke.py

Unknowns and outcomes start as one draw from the model. Then Gibbs sweeps alternate with new
outcomes given the unknowns. If every step is right, all of it is still one draw from the model, so
each value's place in its own distribution, given its parents, is uniform and independent of the
others'. Every group is a replicate, and Kolmogorov–Smirnov tests compare the places with uniform.

That holds exactly, with no appeal to convergence. By Bonferroni, correct steps fail a whole run
with probability FALSE_ALARMS at most. Two deliberately wrong steps must fail it.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytensor
from scipy import stats

import hierarchy as hy
from hierarchy.backend.conditionals import BetaConditional, NormalConditional
from hierarchy.backend.sampler import sample
from hierarchy.backend.sweep import Sweep
from hierarchy.data import forward
from hierarchy.data.reading import read
from hierarchy.data.scope import Scope, Site
from hierarchy.laws.values import as_value

FALSE_ALARMS = 0.001
SWEEPS = 3


@dataclass(frozen=True)
class Case:
    model: hy.Model
    groups: int = 3000
    step: str = "auto"
    pymc_moves: tuple[str, ...] = ()
    """The unknowns that have no exact step."""


def learn(belief, rate, x):
    return hy.Bernoulli(belief), belief + rate * (x - belief)


ACCURACY = hy.Model(
    group={"alpha": hy.Gamma(6, 2), "beta": hy.Exponential(0.3)},
    individual={"theta": hy.Beta("alpha", "beta + 0.5")},
    observed={"x": hy.Bernoulli("theta")},
)
CASES = {
    "normal chain": Case(
        hy.Model(
            group={"top": hy.Normal(1, 2), "v": hy.InverseGamma(3, 2), "noise": hy.Gamma(3, 2)},
            per={"site": {"mid": hy.Normal("top / 2 - 1", "sqrt(v)")}},
            individual={"theta": hy.Normal("mid", "2 * v ** 0.5")},
            observed={"x": hy.Normal("theta + top * t", tau="noise * w")},
        )
    ),
    "normal vectors": Case(
        hy.Model(
            group={"b": hy.Normal([0, 1], [1, 2], dims="side"), "p": hy.Gamma(3, 3, dims="side")},
            individual={"own": hy.Normal("b", tau="p")},
            observed={"x": hy.LogNormal("own[hand] - dot(b, [t, w])", "w / sqrt(p[hand])")},
            coords={"side": ["left", "right"]},
        )
    ),
    "normal–inverse-gamma": Case(
        hy.Model(
            group={"mu": hy.Normal(0, 1), "scale": hy.Gamma(3, 1)},
            individual={"v": hy.InverseGamma(3, "scale"), "m": hy.Normal("mu", "sqrt(v / 2)")},
            observed={"x": hy.Normal("m", "sqrt(v)")},
        )
    ),
    "gamma chain": Case(
        hy.Model(
            group={"top": hy.Exponential(1), "life": hy.InverseGamma(3, 2)},
            per={"site": {"mid": hy.Gamma(3, "top")}},
            individual={"rate": hy.Gamma(2, "2 * mid")},
            observed={"x": hy.Poisson("rate * w"), "y": hy.Exponential(scale="life * w / rate")},
        )
    ),
    "beta, every likelihood": Case(
        hy.Model(
            individual={"p": hy.Beta(3, 2, dims="side"), "q": hy.Beta(mu=0.6, nu=6)},
            observed={
                "x": hy.Binomial(4, "p[hand]"),
                "y": hy.NegativeBinomial(p="q", n=2),
                "z": hy.Geometric("q if t > 0 else p['left']"),
            },
            coords={"side": ["left", "right"]},
        )
    ),
    "dirichlet and classes": Case(
        hy.Model(
            group={"shares": hy.Dirichlet([1, 2, 3]), "m": hy.Normal(0, 2)},
            individual={"kind": hy.Categorical("shares"), "z": hy.Bernoulli(0.3)},
            observed={"x": hy.Normal("m * kind + z", 1), "y": hy.Multinomial(2, "shares")},
        )
    ),
    "classes of learners": Case(
        hy.Model(
            group={"share": hy.Beta(2, 2)},
            individual={"z": hy.Bernoulli("share"), "rate": "0.1 + 0.7 * z"},
            observed={"x": hy.Sequential(learn, 0.5), "y": hy.Bernoulli("0.8 if z else 0.3")},
        )
    ),
    "beta beside Slice": Case(ACCURACY, 300, "slice", ("alpha", "beta")),
    "beta beside NUTS": Case(ACCURACY, 2000, "nuts", ("alpha", "beta")),
    "correlated effects": Case(
        hy.Model(
            group={"mu": hy.Normal(0, 1), "sd": hy.Uniform(0.5, 2)},
            individual={("a", "b"): hy.Correlated(hy.Normal("mu", "sd"), hy.Normal(1, 0.7))},
            observed={"x": hy.Normal("a + b * t", 1)},
        ),
        300,
        "slice",
        ("sd", "_partial_a_b"),
    ),
    "an unknown count": Case(
        hy.Model(
            group={"abundance": hy.Gamma(6, 1), "seen": hy.Beta(3, 3)},
            individual={"present": hy.Poisson("abundance")},
            observed={"x": hy.Binomial("present", "seen")},
        ),
        300,
        pymc_moves=("present",),
    ),
}


class Forgiving(BetaConditional):
    """Counts a failure as three quarters of one."""

    def gains(self, law, x):
        successes, failures = super().gains(law, x)
        return successes, 0.75 * failures


class Overconfident(NormalConditional):
    """Sees each of its children twice."""

    def __init__(self, own, children):
        super().__init__(own, [*children, *children])


WRONG = {"beta, every likelihood": ("p", Forgiving), "normal chain": ("mid", Overconfident)}


def layout(groups: int, rng: np.random.Generator) -> pd.DataFrame:
    """Two sites in each group, two individuals at each site, and three rows of each."""
    row = np.arange(12 * groups)
    return pd.DataFrame(
        {
            "group": row // 12,
            "site": row // 6,
            "individual": row // 3,
            "trial": row % 3,
            "hand": rng.choice(["left", "right"], len(row)),
            "t": rng.choice([-1.0, 0.5], len(row)),
            "w": rng.choice([0.5, 2.0], len(row)),
        }
    )


def places(model, design, values, rng) -> Iterator[tuple[str, np.ndarray]]:
    """Each element's distribution function at its value, spread at random over any jump."""
    for entry in (*model.latents, *model.outcomes):
        if entry.distribution.name == "Sequential":
            continue
        law, x = Scope(model, Site.of(design, entry.level), values).law(entry), values[entry.name]
        if law.name == "Categorical":
            classes = np.arange(law.p.value.shape[-1])
            below, upto = ((law.p.value * (classes <= k[..., None])).sum(-1) for k in (x - 1, x))
        else:
            below, upto = law.cdf(x - law.support.discrete), law.cdf(x)
        place = (below + rng.random(x.shape) * (upto - below))[0]
        yield from ((entry.name, column) for column in place.reshape(len(place), -1).T)


def trial(
    case: Case, rounds: int, seed: int, wrong: tuple[str, Callable] | None = None
) -> tuple[float, str]:
    """The p-value, corrected for the number of comparisons, and the entry that gave it."""
    model, rng = case.model, np.random.default_rng(seed)
    table = layout(case.groups, rng)
    design = read(model, table, individual="individual", group="group", outcomes=False)
    values = first = forward.draw(model, design, model.latents, {}, rng, 1)
    for _ in range(rounds):
        values = forward.draw(model, design, model.outcomes, values, rng, 1)
        design = replace(design, outcomes={e.name: values[e.name][0] for e in model.outcomes})
        sweep = Sweep(model, design)
        if sweep.rest != set(case.pymc_moves):
            return 0.0, f"the unknowns without an exact step, {sorted(sweep.rest)}"
        if wrong:
            right = sweep.exact[wrong[0]]
            sweep.exact[wrong[0]] = wrong[1](right.own, right.children)
        values |= swept(sweep, case.step, values, rng)
    if stuck := [e.name for e in model.latents if np.mean(values[e.name] != first[e.name]) < 0.05]:
        return 0.0, f"{stuck[0]}, which does not move"
    tests = [(stats.kstest(u, "uniform").pvalue, n) for n, u in places(model, design, values, rng)]
    return min(1.0, min(tests)[0] * len(tests)), min(tests)[1]


def swept(sweep: Sweep, step: str, values, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """The unknowns after a few sweeps. Nothing tunes, since that would disturb the distribution."""
    built = sweep.build()
    steps = sweep.steps(built, sweep.assignment(step))
    start = {
        name: sweep.supports[name].free(values[name]) if name in sweep.freed else values[name]
        for name in sweep.latents
    }
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        held, _ = sample(
            built,
            sweep.shapes,
            step=steps,
            starts=[sweep.as_point(start)],
            draws=SWEEPS,
            tune=0,
            chains=1,
            seed=int(rng.integers(2**31)),
            label="Gibbs",
        )
    return {name: as_value(x).value[-1:] for name, x in sweep.natural(held).items()}


def run(rounds: int = 8, seed: int = 0) -> list[tuple[str, bool, str]]:
    """Each test's name, whether it came out as it must, and its figures."""
    level, results = FALSE_ALARMS / len(CASES), []
    for name, case in CASES.items():
        p, where = trial(case, rounds, seed)
        results.append((f"Geweke: {name}", p >= level, f"p = {p:.2g}, least for {where}"))
    for name, wrong in WRONG.items():
        p, where = trial(CASES[name], rounds, seed, wrong)
        detail = f"p = {p:.2g} for {where}; it must be below {level:.1g}"
        results.append((f"Geweke control: a wrong step for {wrong[0]} fails", p < level, detail))
    return results


if __name__ == "__main__":
    outcomes = run()
    for name, passed, detail in outcomes:
        print(f"{'pass' if passed else 'FAIL'}  {name}: {detail}")
    sys.exit(not all(passed for _, passed, _ in outcomes))
