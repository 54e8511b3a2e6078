"""Every public function on every compile-free family, at a usual size and at ten times that.

Each call is made once on a small study first, so that no time goes to imports. Figures are timed
up to their pixels.
"""

import argparse
import io
import sys
import tempfile
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib import pyplot

import hierarchy as hy

sys.path.insert(0, str(Path(__file__).parents[1] / "calibration"))
from ranks import FAMILIES

LAYOUT = {"individual": "individual", "group": "group", "seed": 1}
TRIALS = 20


def drawn(plot, *arguments):
    figure = plot(*arguments)
    figure.savefig(io.BytesIO(), format="png")
    pyplot.close(figure)


def calls(model, individuals, folder):
    """Names and jobs. Each job's result is sent back, for later ones to use."""
    on = "theta['a']" if model.coords else "theta"
    test = {"epsilon": 0.05, "on": f"mean({on})"}
    size = {"individuals": individuals // 2, "trials": TRIALS, "seed": 1}
    table = yield "simulate", partial(hy.simulate, model, groups=2, **size)
    fit = yield "fit", partial(hy.fit, model, table, **LAYOUT)
    estimated = yield "fit, empirical", partial(hy.fit, model, table, method="empirical", **LAYOUT)
    known = yield "fitted_prior", partial(hy.fitted_prior, estimated)
    yield "fit, exact", partial(hy.fit, known, table, **LAYOUT)
    yield "criterion_profile", partial(hy.criterion_profile, estimated)
    yield "summary", fit.summary
    yield "individuals", fit.individuals
    yield "expect", partial(hy.expect, fit, f"{on} ** 2")
    yield "exceedance", partial(hy.exceedance, fit, 0.5, on=on)
    yield "select", partial(hy.select, fit, 0.5, fdr=0.05, on=on)
    yield "ranks", partial(hy.ranks, fit, on=on)
    yield "shrinkage", partial(hy.shrinkage, fit)
    yield "draw_individuals", partial(hy.draw_individuals, fit, table["individual"].unique()[:10])
    tested = yield "epsilon_test", partial(hy.epsilon_test, fit, "A", "B", **test)
    yield "epsilon_pairs", partial(hy.epsilon_pairs, fit, **test)
    yield "hypotheses", partial(hy.hypotheses, fit, {"up": f"mean({on})['A'] > mean({on})['B']"})
    varied = yield "sensitivity", partial(hy.sensitivity, fit, "A", "B", **test)
    checks = yield "check", partial(hy.check, fit)
    yield "compare", partial(hy.compare, {"one": fit, "other": fit})
    yield "predict", partial(hy.predict, fit, table)
    yield "plan, 10 studies", partial(hy.plan, model, studies=10, progress=False, **size, **test)
    yield "calibrate, 20 studies", partial(hy.calibrate, model, studies=20, progress=False, **size)
    yield "save", partial(hy.save, fit, folder / "fit.nc")
    yield "load", partial(hy.load, folder / "fit.nc")
    for name in ("model", "individuals", "population", "joint", "chains"):
        yield f"plot.{name}", partial(drawn, getattr(hy.plot, name), fit)
    yield "plot.individual", partial(drawn, hy.plot.individual, fit, table["individual"].iloc[0])
    results = {"epsilon": tested, "check": checks, "sensitivity": varied, "criterion": estimated}
    for name, result in results.items():
        yield f"plot.{name}", partial(drawn, getattr(hy.plot, name), result)
    yield "report", partial(hy.report, fit, folder / "report.html", tests=[tested, checks])
    estimates = np.random.default_rng(1).normal(0, 2, individuals)
    yield "tweedie", partial(hy.tweedie, estimates, sigma=1)
    yield "build", partial(hy.build, model, table, individual="individual", group="group")


def measured(model, individuals, memory):
    """Seconds for each call; or, with `memory`, the most MB that it held at once."""
    found, result = {}, None
    with tempfile.TemporaryDirectory() as folder:
        jobs = calls(model, individuals, Path(folder))
        while True:
            try:
                name, job = jobs.send(result)
            except StopIteration:
                return found
            if memory:
                tracemalloc.start()
            start = time.perf_counter()
            result = job()
            seconds = time.perf_counter() - start
            found[name] = tracemalloc.get_traced_memory()[1] / 1e6 if memory else seconds
            tracemalloc.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", choices=FAMILIES)
    parser.add_argument("--sizes", nargs="*", type=int, default=[100, 1000])
    parser.add_argument("--memory", action="store_true")
    options = parser.parse_args()
    matplotlib.use("Agg")
    warnings.simplefilter("ignore", hy.InferenceWarning)
    measured(FAMILIES["Beta-Bernoulli"], 60, memory=False)
    for size in options.sizes:
        names = options.families or FAMILIES
        table = pd.DataFrame({n: measured(FAMILIES[n], size, options.memory) for n in names})
        unit = "peak MB" if options.memory else "seconds"
        print(f"\n{size:,} individuals × {TRIALS} trials, {unit}")
        print(table.round(2).to_string(), flush=True)
