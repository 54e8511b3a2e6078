"""Bayesian analysis of groups and individuals: γ ~ π, θ_k | γ ~ Q, x_k | θ_k ~ P."""

from hierarchy import math
from hierarchy.analysis.simulation import simulate
from hierarchy.description.correlated import Correlated
from hierarchy.description.distributions import Censored, Dist, Mixture, Truncated, common
from hierarchy.description.model import Model
from hierarchy.description.own import Custom, Sequential
from hierarchy.errors import DataError, InferenceWarning, ModelError
from hierarchy.fitting import fit
from hierarchy.methods.collapsed import Collapsed
from hierarchy.methods.empirical import Empirical
from hierarchy.methods.exact import Exact
from hierarchy.methods.gibbs import Gibbs
from hierarchy.methods.nuts import Nuts
from hierarchy.report import report
from hierarchy.results.fit import Fit

Bernoulli = common("Bernoulli")
Beta = common("Beta")
BetaBinomial = common("BetaBinomial")
Binomial = common("Binomial")
Categorical = common("Categorical")
Cauchy = common("Cauchy")
Dirichlet = common("Dirichlet")
Exponential = common("Exponential")
Flat = common("Flat")
Gamma = common("Gamma")
Geometric = common("Geometric")
HalfCauchy = common("HalfCauchy")
HalfFlat = common("HalfFlat")
HalfNormal = common("HalfNormal")
HalfStudentT = common("HalfStudentT")
InverseGamma = common("InverseGamma")
Laplace = common("Laplace")
Logistic = common("Logistic")
LogNormal = common("LogNormal")
Multinomial = common("Multinomial")
NegativeBinomial = common("NegativeBinomial")
Normal = common("Normal")
Pareto = common("Pareto")
Poisson = common("Poisson")
StudentT = common("StudentT")
Uniform = common("Uniform")
Weibull = common("Weibull")

_ON_USE = {
    "save": "storage", "load": "storage", "build": "building", "ConditionalStep": "backend.steps",
    "expect": "analysis.expectation", "draw_individuals": "analysis.expectation",
    "exceedance": "analysis.ranking", "select": "analysis.ranking", "ranks": "analysis.ranking",
    "shrinkage": "analysis.ranking", "tweedie": "analysis.tweedie",
    "fitted_prior": "analysis.fitted", "epsilon_test": "analysis.epsilon",
    "epsilon_pairs": "analysis.epsilon", "hypotheses": "analysis.hypotheses",
    "sensitivity": "analysis.sensitivity", "plan": "analysis.planning",
    "calibrate": "analysis.calibration", "check": "analysis.checks",
    "compare": "analysis.comparison", "predict": "analysis.prediction",
    "copy_template": "templates", "plot": "plot", "criterion_profile": "analysis.fitted",
    "candidate_scores": "analysis.fitted",
}  # fmt: skip


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name not in _ON_USE:
        raise AttributeError(f"module 'hierarchy' has no attribute {name!r}")
    module = import_module(f"hierarchy.{_ON_USE[name]}")
    globals()[name] = module if name == "plot" else getattr(module, name)
    return globals()[name]
