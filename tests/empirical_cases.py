"""Models and tables for the tests of empirical Bayes. The hyperpriors are deliberately poor."""

import numpy as np
from helpers import fitted, one_row_each

import hierarchy as hy

RATES = hy.Model(
    group={"mu": hy.Beta(1, 1), "kappa": hy.Exponential(1)},
    individual={"theta": hy.Beta(mu="mu", nu="kappa")},
    observed={"x": hy.Binomial("n", "theta")},
)
COUNTS = hy.Model(
    group={"alpha": hy.Exponential(1), "beta": hy.Exponential(1)},
    individual={"theta": hy.Gamma("alpha", "beta")},
    observed={"x": hy.Poisson("theta * t")},
)
ESTIMATES = hy.Model(
    group={"mu": hy.Normal(0, 1), "tau": hy.HalfNormal(1)},
    individual={"theta": hy.Normal("mu", "tau")},
    observed={"x": hy.Normal("theta", "se")},
)
MEASUREMENTS = hy.Model(
    group={"mu": hy.Normal(0, 1), "tau": hy.HalfNormal(1), "sigma": hy.HalfNormal(1)},
    individual={"theta": hy.Normal("mu", "tau")},
    observed={"x": hy.Normal("theta", "sigma")},
)
LOGITS = hy.Model(
    group={"mu": hy.Normal(0, 1), "tau": hy.HalfNormal(1)},
    individual={"z": hy.Normal("mu", "tau"), "p": "invlogit(z)"},
    observed={"x": hy.Binomial("n", "p")},
)
CHOICES = hy.Model(
    group={"a": hy.Exponential(1, dims="colour")},
    individual={"theta": hy.Dirichlet("a")},
    observed={"x": hy.Categorical("theta")},
    coords={"colour": ["red", "green", "blue"]},
)
OWN_NOISE = hy.Model(
    group={"mu": hy.Normal(0, 1)} | dict.fromkeys(["kappa", "a", "b"], hy.Exponential(1)),
    individual={"v": hy.InverseGamma("a", "b"), "theta": hy.Normal("mu", "sqrt(v / kappa)")},
    observed={"x": hy.Normal("theta", "sqrt(v)")},
)

HITS = one_row_each(x=[31, 25, 28, 33, 22, 30, 27, 35, 26, 29], n=40)
FEWER_HITS = one_row_each(x=[18, 24, 15, 21, 27, 19, 12, 23, 20, 17], n=40)
EFFECTS = one_row_each(x=[25.0, 9, -4, 6, -2, 2, 17, 13], se=[5.0, 3, 6, 4, 3, 4, 3, 6])
EVENTS = one_row_each(x=[4, 0, 9, 15, 2, 21, 1, 7], t=[8.0, 3, 5, 40, 2, 11, 6, 3])
BOTH = one_row_each(x=[*HITS.x, *FEWER_HITS.x], n=40, arm=np.repeat(["A", "B"], 10))

CLAIMS = [7840, 1317, 239, 42, 14, 4, 4, 1]
"""Policy holders with 0 to 7 claims: Thyrion (1960), as in Efron and Hastie (2016), table 6.1."""


def empirical(model, table, *criterion, group=None, draws=250, seed=1, columns=None, **options):
    method = hy.Empirical(*criterion, **options)
    return fitted(model, table, seed, method=method, group=group, draws=draws, columns=columns)


def estimate(fit, *names):
    return np.concatenate([fit.idata["estimate"][name].values.ravel() for name in names])
