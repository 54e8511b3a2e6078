"""The wrapper of `pm.sample`, and `hy.ConditionalStep` inside it."""

import signal
from itertools import count

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytest

import hierarchy as hy
from hierarchy.backend.sampler import sample


@pytest.fixture(autouse=True)
def without_compiling():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def assert_mean(draws, expected):
    assert abs(draws.mean() - expected) < 4 * az.mcse(draws.reshape(2, -1))


def run(model, step, shapes, draws=1500, tune=20, seed=1):
    return sample(model, shapes, step=step, draws=draws, tune=tune, chains=2, seed=seed)[0]


def bivariate_normal(rho):
    spread = np.sqrt(1 - rho**2)
    with pm.Model() as model:
        x = pm.Normal("x")
        y = pm.Normal("y", rho * x, spread)
        steps = [
            hy.ConditionalStep(x, lambda values, rng: rng.normal(rho * values["y"], spread)),
            hy.ConditionalStep(y, lambda values, rng: rng.normal(rho * values["x"], spread)),
        ]
    return model, steps


def test_the_bivariate_normal_chain():
    drawn = run(*bivariate_normal(0.8), {"x": (), "y": ()})
    x, y = drawn["x"], drawn["y"]
    for values, expected in ((x, 0), (x**2, 1), (y**2, 1), (x * y, 0.8), (x * np.roll(x, 1), 0.64)):
        assert_mean(values, expected)


def test_one_seed_gives_one_result_and_chains_differ():
    first, again, other = (
        run(*bivariate_normal(0.5), {"x": (1,)}, 20, seed=s)["x"] for s in (1, 1, 2)
    )
    assert first.shape == (40, 1)
    assert np.array_equal(first, again)
    assert len(np.unique([first, other])) == 80


def test_transformed_variables_are_drawn_jointly_beside_a_slice_step():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 3, 2)
        wait, shares = pm.Exponential("wait", rate), pm.Dirichlet("shares", [1, 2, 5])

        def draw(values, rng):
            return {"wait": rng.exponential(1 / values["rate"]), "shares": rng.dirichlet([1, 2, 5])}

        steps = [hy.ConditionalStep([wait, shares], draw), pm.Slice(rate)]
    drawn = run(model, steps, {"rate": (), "wait": (), "shares": (3,)}, 500)
    assert_mean(drawn["rate"], 1.5)
    assert_mean(drawn["rate"] * drawn["wait"], 1)
    assert_mean(drawn["shares"][:, 2], 5 / 8)


def test_a_variable_keeps_its_value_when_its_bound_is_drawn():
    with pm.Model() as model:
        top = pm.Gamma("top", 2, 1)
        x = pm.Uniform("x", 0, top)
        steps = [
            hy.ConditionalStep(x, lambda values, rng: rng.uniform(0, values["top"])),
            hy.ConditionalStep(top, lambda values, rng: values["x"] + rng.exponential()),
        ]
    drawn = run(model, steps, {"x": (), "top": ()})
    assert_mean(drawn["x"] * drawn["top"], 3)
    assert_mean((drawn["top"] - drawn["x"]) ** 2, 2)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("p", [0.5, 1.0], "edge of its support"),
        ("p", 0.5, r"shape \(2,\)"),
        ("p", {"q": 1}, "dict of p"),
        ("k", 1.7, "whole number"),
    ],
)
def test_a_bad_draw_is_refused(name, value, message):
    with pm.Model() as model:
        pm.Beta("p", 1, 1, shape=2), pm.Poisson("k", 2)
        step = hy.ConditionalStep(model[name], lambda values, rng: value)
    with pytest.raises(hy.ModelError, match=message):
        step.step(model.initial_point())


def test_only_free_variables_can_be_drawn():
    with pm.Model(), pytest.raises(hy.ModelError, match="choices are: m"):
        hy.ConditionalStep(pm.Normal("x", pm.Normal("m"), observed=1), print)


@pytest.mark.parametrize("at", [0, 5, 30, 55, 80, 99])
def test_ctrl_c_stops_every_chain_and_returns_nothing(at):
    calls = count()

    def draw(values, rng):
        if next(calls) == at:
            signal.raise_signal(signal.SIGINT)
        return rng.normal()

    with pm.Model() as model:
        step = hy.ConditionalStep(pm.Normal("x"), draw)
    with pytest.raises(KeyboardInterrupt):
        run(model, step, {"x": ()}, draws=40, tune=10)
    assert next(calls) <= at + 2


def test_ctrl_c_while_the_only_chain_tunes():
    with pm.Model() as model:
        step = hy.ConditionalStep(pm.Normal("x"), lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        sample(model, {"x": ()}, step=step, draws=10, tune=10, chains=1, seed=1)


def test_nuts_on_a_built_model():
    model = hy.Model(individual={"p": hy.Beta(2, 3)}, observed={"x": hy.Bernoulli("p")})
    drawn, stats = sample(
        hy.build(model, [1, 1, 0, 1]), {"p": (1,)}, draws=200, tune=100, chains=2, seed=1
    )
    assert_mean(drawn["p"], 5 / 9)
    assert stats["diverging"].shape == stats["tree_depth"].shape == (2, 200)
