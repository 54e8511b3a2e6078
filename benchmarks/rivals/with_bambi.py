"""Bambi. It has no Beta-distributed θ and no known standard errors, so it runs two of the cases."""

from functools import partial

import bambi as bmb
import pandas as pd

from rivals.shared import CHAINS, CORES, DRAWS, merged


def run(kind, table, seed):
    cells = pd.DataFrame(merged(kind, table))
    spread = bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfNormal", sigma=1))
    priors = {"common": bmb.Prior("Normal", mu=0, sigma=2), "group_specific": spread}
    priors["Intercept"] = priors["common"]
    if kind == "logit":
        cells["subject"], terms = cells.index, "1 + (1 | subject)"
    else:
        terms = "level + (level | subject)"
    model = bmb.Model(
        f"p(k, n) ~ {terms}", cells, family="binomial", priors=priors, noncentered=False
    )
    tree = model.fit(DRAWS, chains=CHAINS, cores=CORES, random_seed=seed, progressbar=False)
    return {name: x.values for name, x in tree.posterior.data_vars.items()}


def contenders(kind, table):
    if kind in ("logit", "psychometric"):
        yield "Bambi", partial(run, kind)
