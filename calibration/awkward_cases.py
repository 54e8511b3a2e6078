"""Awkward but valid problems, made at random, each with its density written out for brute force."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from brute_force import log_rising
from scipy import special, stats

import hierarchy as hy


@dataclass
class Problem:
    model: hy.Model
    table: pd.DataFrame
    log_density: Callable | None = None
    """Of (one group's rows, u, v), where u is a location and v the logarithm of a spread."""
    coordinates: Callable | None = None
    """From one group's draws to (u, v)."""
    starts: tuple[float, ...] = (0.0,)
    centre: float = 0.0
    unit: float = 1.0


def pick(rng, *options):
    return options[rng.integers(len(options))]


def positive_prior(rng, scale):
    """A prior, vague or tight, and the log density of its logarithm."""
    s = np.log(scale)

    def gamma(shape, rate):
        constant = shape * np.log(rate) - special.gammaln(shape)
        return hy.Gamma(shape, rate), lambda v: constant + shape * v - rate * np.exp(v)

    return pick(
        rng,
        (hy.HalfCauchy(scale), lambda v: -np.log(np.pi) - np.logaddexp(v - s, s - v) + np.log(2)),
        (hy.HalfNormal(scale), lambda v: 0.5 * np.log(2 / np.pi) + v - s - np.exp(2 * (v - s)) / 2),
        (hy.LogNormal(s, 3), stats.norm(s, 3).logpdf),
        (hy.LogNormal(s, 0.05), stats.norm(s, 0.05).logpdf),
        gamma(1, 1 / scale),
        gamma(0.001, 0.001 / scale),
    )


def share_prior(rng):
    a, b = pick(rng, (1, 1), (0.5, 0.5), (2, 2), (300, 100))
    log = special.log_expit
    return hy.Beta(a, b), lambda u: a * log(u) + b * log(-u) - special.betaln(a, b)


def layout(rng):
    sizes = pick(rng, [1], [2], [3], [10], [30], [1, 25])
    count = sum(sizes)
    trials = pick(rng, 1, 2, 10, 40, 1000, 10**6, rng.integers(1, 200, count))
    groups = np.repeat(list("AB")[: len(sizes)], sizes)
    return pd.DataFrame({"individual": np.arange(count), "group": groups, "n": trials})


def rates(rng, count):
    mean, concentration = pick(rng, 0.5, 0.9, 0.01), pick(rng, 0.5, 8, 1e3, 1e9)
    usual = rng.beta(mean * concentration, (1 - mean) * concentration, count)
    return pick(rng, usual, usual, usual, np.ones(count), np.zeros(count))


def over_rows(term, *columns):
    """The sum of term(*values) over the distinct rows, each as often as it occurs."""
    rows, counts = np.unique(np.column_stack(columns).astype(float), axis=0, return_counts=True)
    return sum(count * term(*row) for row, count in zip(rows, counts, strict=True))


def log_multinomial(logs, v, counts):
    n = sum(counts)
    each = (
        log_rising(a + v, c) - special.gammaln(c + 1) for a, c in zip(logs, counts, strict=True)
    )
    return sum(each) + special.gammaln(n + 1) - log_rising(v, n)


def beta(rng):
    table = layout(rng)
    table["x"] = rng.binomial(table["n"], rates(rng, len(table)))
    (mean, log_mean), (kappa, log_kappa) = share_prior(rng), positive_prior(rng, pick(rng, 2, 50))
    model = hy.Model(
        group={"m": mean, "s": kappa},
        individual={"theta": hy.Beta(mu="m", nu="s")},
        observed={"x": hy.Binomial("n", "theta")},
    )

    def log_density(rows, u, v):
        logs = special.log_expit(u), special.log_expit(-u)
        terms = over_rows(lambda x, n: log_multinomial(logs, v, (x, n - x)), rows["x"], rows["n"])
        return log_mean(u) + log_kappa(v) + terms

    return Problem(model, table, log_density, lambda m, s: (special.logit(m), np.log(s)))


def dirichlet(rng):
    table = layout(rng)
    first = rates(rng, len(table))
    shares = np.column_stack([first, (1 - first) / 2, (1 - first) / 2])
    table[["r", "g", "b"]] = rng.multinomial(table["n"], shares)
    (mean, log_mean), (kappa, log_kappa) = share_prior(rng), positive_prior(rng, pick(rng, 2, 50))
    model = hy.Model(
        group={"m": mean, "s": kappa},
        individual={"theta": hy.Dirichlet("s * [m, (1 - m) / 2, (1 - m) / 2]", dims="colour")},
        observed={"x": hy.Multinomial("n", "theta")},
        coords={"colour": ["r", "g", "b"]},
    )

    def log_density(rows, u, v):
        logs = special.log_expit(u), *[special.log_expit(-u) - np.log(2)] * 2
        terms = over_rows(lambda *c: log_multinomial(logs, v, c), rows["r"], rows["g"], rows["b"])
        return log_mean(u) + log_kappa(v) + terms

    return Problem(model, table, log_density, lambda m, s: (special.logit(m), np.log(s)))


def gamma(rng):
    table, unit = layout(rng), pick(rng, 1, 1e-8, 1e8)
    table["x"] = rng.poisson(table["n"] * rates(rng, len(table)))
    table["t"] = table["n"] / unit
    centre, width = np.log(unit), pick(rng, 0.1, 2, 10)
    shape, log_shape = positive_prior(rng, pick(rng, 1, 20))
    model = hy.Model(
        group={"m": hy.LogNormal(centre, width), "s": shape},
        individual={"theta": hy.Gamma("s", "s / m")},
        observed={"x": hy.Poisson("theta * t")},
    )

    def log_density(rows, u, v):
        def term(x, t):
            odds = u + np.log(t) - v
            tails = np.exp(np.minimum(v, 700)) * special.log_expit(-odds) + x * special.log_expit(
                odds
            )
            return log_rising(v, x) - special.gammaln(x + 1) + tails

        prior = stats.norm.logpdf(u, centre, width) + log_shape(v)
        return np.where(v < 700, prior + over_rows(term, rows["x"], rows["t"]), -np.inf)

    return Problem(model, table, log_density, lambda m, s: (np.log(m), np.log(s)), (centre,))


def estimates(rng):
    table, unit = layout(rng), pick(rng, 1, 1e-8, 1e8)
    effects = rng.normal(pick(rng, 0, 3, 22), pick(rng, 0, 0.3, 5), len(table))
    table["se"] = unit * pick(rng, 1, 10) / np.sqrt(table["n"])
    table["x"] = rng.normal(unit * effects, table["se"])
    return table, unit, unit * pick(rng, 0.1, 3.5, 1000)


def normal(rng):
    table, unit, width = estimates(rng)
    power = pick(rng, 1, 1, -2)
    spread, log_spread = positive_prior(rng, unit**power)
    given = {"sigma" if power == 1 else "tau": "s"}
    model = hy.Model(
        group={"m": hy.Normal(0, width), "s": spread},
        individual={"theta": hy.Normal("m", **given)},
        observed={"x": hy.Normal("theta", "se")},
    )

    def log_density(rows, u, v):
        def term(x, se):
            variance = np.logaddexp(2 * v / power, 2 * np.log(se))
            return -0.5 * (np.log(2 * np.pi) + variance + (x - u) ** 2 * np.exp(-variance))

        prior = -0.5 * (u / width) ** 2 - np.log(width * np.sqrt(2 * np.pi)) + log_spread(v)
        return prior + over_rows(term, rows["x"], rows["se"])

    starts, centre = (0.0,), power * np.log(unit)
    return Problem(model, table, log_density, lambda m, s: (m, np.log(s)), starts, centre, unit)


def normal_inverse_gamma(rng):
    table, unit, _ = estimates(rng)
    table = table.loc[table.index.repeat(np.minimum(table["n"], 6))]
    table = table.assign(x=rng.normal(table["x"], unit * pick(rng, 0.01, 1)))
    width, (scale, log_scale) = 100 * unit, positive_prior(rng, unit**2)
    model = hy.Model(
        group={"m": hy.Normal(0, width), "s": scale},
        individual={"var": hy.InverseGamma(3, "s"), "theta": hy.Normal("m", "2 * sqrt(var)")},
        observed={"x": hy.Normal("theta", "sqrt(var)")},
    )

    def log_density(rows, u, v):
        def term(n, mean, variance):
            residual = n * variance / 2 + (mean - u) ** 2 * n / (2 + 8 * n)
            constant = special.gammaln(3 + n / 2) - special.gammaln(3) - n / 2 * np.log(2 * np.pi)
            return (
                constant
                - np.log1p(4 * n) / 2
                + 3 * v
                - (3 + n / 2) * np.logaddexp(v, np.log(residual))
            )

        each = rows.groupby("individual")["x"]
        prior = -0.5 * (u / width) ** 2 - np.log(width * np.sqrt(2 * np.pi)) + log_scale(v)
        return prior + over_rows(term, each.size(), each.mean(), each.var(ddof=0))

    starts, centre = tuple(table["x"].quantile([0.05, 0.5, 0.95])), 2 * np.log(unit)
    return Problem(model, table, log_density, lambda m, s: (m, np.log(s)), starts, centre, unit)


def by_quadrature(rng):
    table = layout(rng)
    p, counts = rates(rng, len(table)), rng.random() < 0.5
    table["x"] = rng.poisson(table["n"] * p) if counts else rng.binomial(table["n"], p)
    spread = pick(rng, hy.HalfNormal(1), hy.HalfCauchy(1), hy.Exponential(0.2))
    likelihood = hy.Poisson("n * exp(z)") if counts else hy.Binomial("n", logit_p="z")
    model = hy.Model(
        group={"m": hy.Normal(0, pick(rng, 0.2, 2, 10)), "s": spread},
        individual={"z": pick(rng, hy.Normal("m", "s"), hy.StudentT(4, "m", "s"))},
        observed={"x": likelihood},
    )
    return Problem(model, table)


MAKERS = (
    beta,
    gamma,
    normal,
    beta,
    dirichlet,
    normal,
    gamma,
    normal_inverse_gamma,
    beta,
    by_quadrature,
)


def problem(number):
    return MAKERS[number % len(MAKERS)](np.random.default_rng(number))
