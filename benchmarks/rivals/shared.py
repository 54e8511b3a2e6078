"""What an expert does by hand for any sampler: merge the rows, and draw θ where it was left out."""

import numpy as np

CHAINS, DRAWS, CORES = 4, 1000, 2


def merged(kind, table):
    if kind == "normal":
        return {"x": table["x"].to_numpy(), "se": table["se"].to_numpy()}
    keys = ["subject", "level"] if kind == "psychometric" else ["subject"]
    cells = table.groupby(keys)["x"].agg(k="sum", n="size").reset_index()
    return {name: cells[name].to_numpy() for name in [*keys[: 2 * (len(keys) - 1)], "k", "n"]}


def with_theta(kind, data, gamma, seed):
    rng = np.random.default_rng(seed)
    if kind == "beta":
        alpha, beta = gamma["alpha"][..., None], gamma["beta"][..., None]
        return gamma | {"theta": rng.beta(alpha + data["k"], beta + data["n"] - data["k"])}
    mu, tau = gamma["mu"][..., None], gamma["tau"][..., None]
    precision = tau**-2 + data["se"] ** -2
    mean = (mu / tau**2 + data["x"] / data["se"] ** 2) / precision
    return gamma | {"theta": rng.normal(mean, precision**-0.5)}


GAMMA = {
    "beta": ["alpha", "beta"],
    "normal": ["mu", "tau"],
    "logit": ["mu", "tau"],
    "psychometric": ["mu_a", "mu_b", "sd_a", "sd_b"],
}
FORMS = {
    "beta": ["collapsed", "centred"],
    "normal": ["collapsed", "non-centred"],
    "logit": ["centred", "non-centred"],
    "psychometric": ["centred", "non-centred"],
}


def wanted(kind, form):
    """The variables that the sampler itself must return."""
    theta = ["a", "b"] if kind == "psychometric" else ["theta"]
    return GAMMA[kind] + ([] if form == "collapsed" else theta)


def finished(kind, form, data, draws, seed):
    return with_theta(kind, data, draws, seed) if form == "collapsed" else draws
