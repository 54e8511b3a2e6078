"""The identities of notebooks/2_foundations.ipynb."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import hierarchy as hy

quickly = settings(max_examples=15, derandomize=True, deadline=None)
scales = st.floats(0.1, 20)

TWELVE_TOSSES = hy.Model(
    individual={"heads": hy.Beta(1, 1)}, observed={"x": hy.Binomial(12, "heads")}
)
THREE_TAILS = hy.Model(
    individual={"tails": hy.Beta(1, 1), "heads": "1 - tails"},
    observed={"x": hy.NegativeBinomial(n=3, p="tails")},
)


def exact(model, outcomes):
    return hy.fit(model, outcomes, draws=10, seed=1)


def test_the_stopping_rule_changes_the_p_value():
    def probability(model, counts):
        return sum(np.exp(exact(model, [heads]).log_evidence) for heads in counts)

    assert probability(TWELVE_TOSSES.given(heads=0.5), range(9, 13)) == pytest.approx(299 / 4096)
    assert 1 - probability(THREE_TAILS.given(tails=0.5), range(9)) == pytest.approx(67 / 2048)


@pytest.mark.parametrize("model", [TWELVE_TOSSES, THREE_TAILS])
def test_the_stopping_rule_leaves_the_posterior_alone(model):
    row = exact(model, [9]).individuals().set_index("parameter").loc["heads"]
    law = stats.beta(10, 4)
    expected = [law.mean(), law.std(), *law.interval(0.95)]
    assert row["mean":"upper"].tolist() == pytest.approx(expected, abs=1e-5)


@quickly
@given(scales, scales, st.integers(0, 50))
def test_poisson_gamma_is_negative_binomial(shape, rate, x):
    model = hy.Model(individual={"lam": hy.Gamma(shape, rate)}, observed={"x": hy.Poisson("lam")})
    expected = stats.nbinom.logpmf(x, shape, rate / (1 + rate))
    assert exact(model, [x]).log_evidence == pytest.approx(expected)


@quickly
@given(st.lists(scales, min_size=3, max_size=3), st.lists(st.sampled_from("rgb"), min_size=1))
def test_the_dirichlet_estimator(alpha, choices):
    model = hy.Model(
        individual={"theta": hy.Dirichlet(alpha, dims="colour")},
        observed={"x": hy.Categorical("theta")},
        coords={"colour": list("rgb")},
    )
    counts = np.array([choices.count(colour) for colour in "rgb"])
    expected = (counts + alpha) / (len(choices) + sum(alpha))
    assert exact(model, choices).individuals()["mean"].to_numpy() == pytest.approx(expected)


@quickly
@given(st.floats(-5, 5), scales, scales, st.lists(st.floats(-10, 10), min_size=1, max_size=8))
def test_normal_shrinkage(mu, tau, sigma, x):
    model = hy.Model(
        individual={"theta": hy.Normal(mu, tau)}, observed={"x": hy.Normal("theta", sigma)}
    )
    noise = sigma**2 / len(x)
    share = noise / (noise + tau**2)
    row = exact(model, x).individuals().iloc[0]
    assert row["mean"] == pytest.approx(np.mean(x) - share * (np.mean(x) - mu), abs=1e-9)
    assert row["sd"] ** 2 == pytest.approx(share * tau**2)


def test_tweedies_formula_is_bayes_rule():
    def marginal(x):
        return 0.8 * stats.norm.pdf(x) + 0.2 * stats.norm.pdf(x, 3)

    x = np.linspace(-3, 6, 19)
    by_bayes = 3 * 0.2 * stats.norm.pdf(x, 3) / marginal(x)
    found = hy.tweedie(x, sigma=1, marginal=marginal)["mean"]
    assert found.to_numpy() == pytest.approx(by_bayes, abs=1e-6)


def test_robbins_formula_gives_the_gamma_posteriors_mean():
    x = np.arange(10)
    found = hy.tweedie(x, "poisson", marginal=stats.nbinom(3, 0.5))["mean"]
    assert found.to_numpy() == pytest.approx((3 + x) / 2)


@pytest.fixture(scope="module")
def chain():
    model = hy.Model(
        shared={"nu": hy.Normal(0, 2)},
        group={"mu": hy.Normal("nu", 1)},
        individual={"theta": hy.Normal("mu", 1)},
        observed={"x": hy.Normal("theta", 1)},
    )
    return hy.fit(model, [3.5], seed=1)


def test_a_chain_of_priors_is_one_prior(chain):
    single = stats.norm(0, np.sqrt(6 + 1)).logpdf(3.5)
    assert abs(chain.log_evidence - single) < 4 * chain.log_evidence_error
    # The conditional mean is (μ + x) / 2.
    error = chain.summary().loc["mu", "mcse_mean"] / 2
    assert abs(chain.individuals().loc[0, "mean"] - 3) < 4 * error


def test_the_conditional_decomposition(chain):
    mu = chain.idata["posterior"]["mu"].values.ravel()
    inner = ((mu + 3.5) / 2) ** 2 + 0.5
    found = hy.expect(chain, "theta ** 2").item()
    error = inner.std() / np.sqrt(chain.summary().loc["mu", "ess_bulk"])
    assert abs(found - inner.mean()) < error / 4
    assert abs(found - (3**2 + 6 / 7)) < 4 * error
