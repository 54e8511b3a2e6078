"""JAGS, through its command line, with two chains in each of two processes."""

import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from rivals.shared import CHAINS, CORES, DRAWS, merged, wanted

if not shutil.which("jags"):
    raise ImportError("JAGS is not installed")

PROGRAMS = {
    "beta": """alpha ~ dexp(1); beta ~ dexp(1)
        for (i in 1:N) { theta[i] ~ dbeta(alpha, beta); k[i] ~ dbin(theta[i], n[i]) }""",
    "normal": """mu ~ dnorm(0, 1 / 25); tau ~ dt(0, 1 / 25, 1) T(0, )
        for (i in 1:N) { z[i] ~ dnorm(0, 1); theta[i] <- mu + tau * z[i]
                         x[i] ~ dnorm(theta[i], 1 / se[i]^2) }""",
    "logit": """mu ~ dnorm(0, 1 / 4); tau ~ dnorm(0, 1) T(0, )
        for (i in 1:N) { theta[i] ~ dnorm(mu, 1 / tau^2); k[i] ~ dbin(ilogit(theta[i]), n[i]) }""",
    "psychometric": """mu_a ~ dnorm(0, 1 / 4); mu_b ~ dnorm(0, 1 / 4)
        sd_a ~ dnorm(0, 1) T(0, ); sd_b ~ dnorm(0, 1) T(0, )
        for (j in 1:(max(subject) + 1)) { a[j] ~ dnorm(mu_a, 1 / sd_a^2)
                                          b[j] ~ dnorm(mu_b, 1 / sd_b^2) }
        for (i in 1:N) { logit(p[i]) <- a[subject[i] + 1] + b[subject[i] + 1] * level[i]
                         k[i] ~ dbin(p[i], n[i]) }
    """,
}


def process(kind, data, seed):
    names, chains = wanted(kind, "centred"), range(1, CHAINS // CORES + 1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model").write_text(f"model {{\n{PROGRAMS[kind]}\n}}")
        lines = [f"{key} <- c({', '.join(map(str, values))})" for key, values in data.items()]
        (folder / "data").write_text("\n".join([*lines, f"N <- {len(next(iter(data.values())))}"]))
        for chain in chains:
            start = f'.RNG.name <- "base::Mersenne-Twister"\n.RNG.seed <- {10 * seed + chain}\n'
            (folder / f"start{chain}").write_text(start)
        script = [
            'model in "model"',
            'data in "data"',
            f"compile, nchains({len(chains)})",
            *(f'parameters in "start{chain}", chain({chain})' for chain in chains),
            "initialize",
            "update 400",
            *(f"monitor {name}" for name in names),
            f"update {DRAWS}",
            "coda *\n",
        ]
        (folder / "script").write_text("\n".join(script))
        subprocess.run(["jags", "script"], cwd=folder, check=True, capture_output=True)
        rows = pd.read_csv(folder / "CODAindex.txt", sep=" ", header=None)[0].str.split("[").str[0]
        read = partial(pd.read_csv, sep=r"\s+", header=None, usecols=[1])
        values = np.stack([read(folder / f"CODAchain{c}.txt")[1] for c in chains])
    values = values.reshape(len(chains), -1, DRAWS).swapaxes(1, 2)
    return {name: values[..., rows == name] for name in names}


def run(kind, table, seed):
    with ThreadPoolExecutor(CORES) as pool:
        seeds = range(CORES * seed, CORES * (seed + 1))
        parts = list(pool.map(partial(process, kind, merged(kind, table)), seeds))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def contenders(kind, table):
    yield "JAGS", partial(run, kind)
