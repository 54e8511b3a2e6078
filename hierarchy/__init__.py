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
from hierarchy.methods.exact import Exact
from hierarchy.methods.nuts import Nuts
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
