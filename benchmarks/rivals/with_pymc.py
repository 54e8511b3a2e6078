"""PyMC written by hand: through `pm.sample`, and through nutpie already compiled."""

from functools import partial

import numpy as np
import nutpie
import pymc as pm

from rivals.shared import CHAINS, CORES, DRAWS, FORMS, finished, merged, wanted


def effects(name, mu, sd, count, form):
    if form == "centred":
        return pm.Normal(name, mu, sd, shape=count)
    return pm.Deterministic(name, mu + sd * pm.Normal(f"z_{name}", shape=count))


def written(kind, form, data):
    count = int(data["subject"].max()) + 1 if "subject" in data else len(next(iter(data.values())))
    with pm.Model() as model:
        d = {name: pm.Data(name, values) for name, values in data.items()}
        if kind == "beta":
            alpha, beta = pm.Exponential("alpha", 1), pm.Exponential("beta", 1)
            if "counts" in d:
                each = pm.logp(pm.BetaBinomial.dist(alpha=alpha, beta=beta, n=d["n"]), d["k"])
                pm.Potential("y", d["counts"] * each)
            elif form == "collapsed":
                pm.BetaBinomial("y", alpha=alpha, beta=beta, n=d["n"], observed=d["k"])
            else:
                pm.Binomial(
                    "y", d["n"], pm.Beta("theta", alpha, beta, shape=count), observed=d["k"]
                )
        elif kind == "normal":
            mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
            if form == "collapsed":
                pm.Normal("y", mu, (tau**2 + d["se"] ** 2) ** 0.5, observed=d["x"])
            else:
                pm.Normal("y", effects("theta", mu, tau, count, form), d["se"], observed=d["x"])
        elif kind == "logit":
            theta = effects("theta", pm.Normal("mu", 0, 2), pm.HalfNormal("tau", 1), count, form)
            pm.Binomial("y", d["n"], logit_p=theta, observed=d["k"])
        else:
            a, b = (
                effects(n, pm.Normal(f"mu_{n}", 0, 2), pm.HalfNormal(f"sd_{n}", 1), count, form)
                for n in "ab"
            )
            logit = a[d["subject"]] + b[d["subject"]] * d["level"]
            pm.Binomial("y", d["n"], logit_p=logit, observed=d["k"])
    return model


def _draws(kind, form, data, tree, seed):
    return finished(
        kind, form, data, {n: tree.posterior[n].values for n in wanted(kind, form)}, seed
    )


def by_nutpie(kind, form, compiled, table, seed, reduce=dict):
    data = merged(kind, table)
    tree = nutpie.sample(
        compiled.with_data(**reduce(data)),
        draws=DRAWS,
        chains=CHAINS,
        cores=CORES,
        seed=seed,
        progress_bar=False,
        save_warmup=False,
    )
    return _draws(kind, form, data, tree, seed)


def by_sample(kind, form, table, seed):
    data = merged(kind, table)
    tree = pm.sample(
        DRAWS,
        chains=CHAINS,
        cores=CORES,
        random_seed=seed,
        quiet=True,
        model=written(kind, form, data),
    )
    return _draws(kind, form, data, tree, seed)


def tallied(data):
    pairs, counts = np.unique([data["k"], data["n"]], axis=1, return_counts=True)
    return {"k": pairs[0], "n": pairs[1], "counts": counts}


def contenders(kind, table):
    data = merged(kind, table)
    # With thousands of subjects the centred form takes minutes, and loses sevenfold.
    for form in FORMS[kind][: 1 if table["subject"].nunique() > 1000 else 2]:
        compiled = nutpie.compile_pymc_model(written(kind, form, data))
        yield f"nutpie compiled, {form}", partial(by_nutpie, kind, form, compiled)
    if kind == "beta":
        compiled = nutpie.compile_pymc_model(written(kind, "collapsed", tallied(data)))
        run = partial(by_nutpie, kind, "collapsed", compiled, reduce=tallied)
        yield "nutpie compiled, equal rows merged", run
    yield f"pm.sample, {FORMS[kind][0]}", partial(by_sample, kind, FORMS[kind][0])
