"""CmdStan, already compiled. Set CMDSTAN to its directory."""

import logging
import tempfile
from functools import partial
from pathlib import Path

import cmdstanpy

from rivals.shared import CHAINS, CORES, DRAWS, FORMS, finished, merged, wanted

try:
    cmdstanpy.cmdstan_path()
except ValueError as error:
    raise ImportError("CmdStan is not installed") from error
cmdstanpy.utils.get_logger().setLevel(logging.ERROR)

COUNTS = "int N; array[N] int k; array[N] int n;"
PROGRAMS = {
    "beta": f"""data {{ {COUNTS} }}
        parameters {{ real<lower=0> alpha, beta; }}
        model {{ alpha ~ exponential(1); beta ~ exponential(1);
                 k ~ beta_binomial(n, alpha, beta); }}
    """,
    "normal": """data { int N; vector[N] x, se; }
        parameters { real mu; real<lower=0> tau; }
        model { mu ~ normal(0, 5); tau ~ cauchy(0, 5); x ~ normal(mu, sqrt(tau^2 + square(se))); }
    """,
    "logit": f"""data {{ {COUNTS} }}
        parameters {{ real mu; real<lower=0> tau; vector[N] theta; }}
        model {{ mu ~ normal(0, 2); tau ~ std_normal(); theta ~ normal(mu, tau);
                 k ~ binomial_logit(n, theta); }}
    """,
    "psychometric": f"""data {{ {COUNTS} array[N] int who; vector[N] level; }}
        parameters {{ real mu_a, mu_b; real<lower=0> sd_a, sd_b; vector[max(who)] a, b; }}
        model {{ mu_a ~ normal(0, 2); mu_b ~ normal(0, 2); sd_a ~ std_normal(); sd_b ~ std_normal();
                 a ~ normal(mu_a, sd_a); b ~ normal(mu_b, sd_b);
                 k ~ binomial_logit(n, a[who] + b[who] .* level); }}
    """,
}


def run(kind, program, table, seed):
    data, form = merged(kind, table), FORMS[kind][0]
    given = data | {"N": len(next(iter(data.values()))), "who": data.get("subject", 0) + 1}
    fit = program.sample(
        given,
        chains=CHAINS,
        parallel_chains=CORES,
        iter_warmup=400,
        iter_sampling=DRAWS,
        seed=seed,
        show_progress=False,
    )
    flat = {name: fit.stan_variable(name) for name in wanted(kind, form)}
    draws = {name: x.reshape(CHAINS, DRAWS, *x.shape[1:]) for name, x in flat.items()}
    return finished(kind, form, data, draws, seed)


def contenders(kind, table):
    source = Path(tempfile.gettempdir()) / f"hierarchy_benchmark_{kind}.stan"
    if not source.exists() or source.read_text() != PROGRAMS[kind]:
        source.write_text(PROGRAMS[kind])
    program = cmdstanpy.CmdStanModel(stan_file=source)
    yield f"CmdStan compiled, {FORMS[kind][0]}", partial(run, kind, program)
