"""From a DataFrame to `individuals()` for a million individuals: time, peak memory and growth.

    python benchmarks/million.py [individuals] [case ...]

Each case runs in a process of its own, at a tenth of the size and at the full size. Its time
includes whatever the fit imports on first use.
"""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

import hierarchy as hy

MOST_GIGABYTES = 2.0


def rates(size, rng):
    model = hy.Model(
        group={"mu": hy.Beta(1, 1), "kappa": hy.LogNormal(3, 2)},
        individual={"theta": hy.Beta(mu="mu", nu="kappa")},
        observed={"x": hy.Binomial("n", "theta")},
    )
    theta, n = rng.beta(6, 14, size), rng.integers(5, 201, size)
    return model, theta, {"n": n, "x": rng.binomial(n, theta)}


def estimates(size, rng):
    model = hy.Model(
        group={"mu": hy.Normal(0, 10), "tau": hy.HalfNormal(5)},
        individual={"theta": hy.Normal("mu", "tau")},
        observed={"x": hy.Normal("theta", "se")},
    )
    theta, se = rng.normal(1, 0.7, size), rng.lognormal(0, 0.5, size)
    return model, theta, {"se": se, "x": rng.normal(theta, se)}


CASES = {
    "rates-empirical": (rates, "empirical", 5),
    "rates-bayes": (rates, "auto", 10),
    "normal-empirical": (estimates, "empirical", 30),
    "normal-bayes": (estimates, "auto", 30),
}
"""The data, the method and the target in seconds."""


def measure(case, size):
    make, method, _ = CASES[case]
    model, theta, columns = make(size, np.random.default_rng(1))
    table = pd.DataFrame({"id": np.arange(size), **columns})
    wall, cpu = time.perf_counter(), time.process_time()
    found = hy.fit(model, table, individual="id", method=method, seed=1).individuals()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "seconds": wall,
        "cpu_seconds": cpu,
        "peak_gb": peak / (1e9 if sys.platform == "darwin" else 1e6),
        "coverage": ((found["lower"] <= theta) & (theta <= found["upper"])).mean(),
    }


def main(size, cases):
    rows, context = [], multiprocessing.get_context("spawn")
    for case in cases:
        with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
            tenth, full = pool.map(measure, [case, case], [size // 10, size])
        target = CASES[case][2]
        growth = full["cpu_seconds"] / tenth["cpu_seconds"]
        met = full["seconds"] <= target and full["peak_gb"] <= MOST_GIGABYTES and growth <= 10
        rows.append({"case": case, **full, "target": target, "growth_x10": growth, "met": met})
    print(f"{size:,} individuals")
    print(pd.DataFrame(rows).round(3).to_string(index=False))


if __name__ == "__main__":
    main(int(float(sys.argv[1])) if sys.argv[1:] else 1_000_000, sys.argv[2:] or CASES)
