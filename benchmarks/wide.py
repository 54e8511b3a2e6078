"""Every compile-free family and public function, at a usual size and at ten times that.

Each call is made once on a small study first, so that no time goes to imports.
"""

import sys
import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path

import matplotlib
import pandas as pd

import hierarchy as hy

sys.path.insert(0, str(Path(__file__).parents[1] / "calibration"))
from ranks import FAMILIES

SIZES = (100, 1000)
LAYOUT = {"individual": "individual", "group": "group", "seed": 1}
TEST = {"epsilon": 0.05, "on": "mean(theta)"}


def calls(model, table, folder):
    """Names and jobs, in an order in which later ones may use the fit."""
    fit = hy.fit(model, table, **LAYOUT)
    on = "theta['a']" if model.coords else "theta"
    test = TEST | {"on": f"mean({on})"}
    yield "fit", lambda: hy.fit(model, table, **LAYOUT)
    yield "empirical", lambda: hy.fit(model, table, method="empirical", **LAYOUT)
    yield "summary", fit.summary
    yield "individuals", fit.individuals
    yield "ε-test", lambda: hy.epsilon_test(fit, "A", "B", **test)
    yield "hypotheses", lambda: hy.hypotheses(fit, {"up": f"mean({on})['A'] > mean({on})['B']"})
    yield "sensitivity", lambda: hy.sensitivity(fit, "A", "B", **test)
    yield "check", lambda: hy.check(fit)
    yield "compare", lambda: hy.compare({"one": fit, "other": fit})
    yield "predict", lambda: hy.predict(fit, table.head(200))
    yield "expect", lambda: hy.expect(fit, f"{on} ** 2")
    yield "select", lambda: hy.select(fit, 0.5, fdr=0.05, on=on)
    yield "ranks", lambda: hy.ranks(fit, on=on)
    yield "save, load", lambda: (hy.save(fit, folder / "fit.nc"), hy.load(folder / "fit.nc"))
    yield "report", lambda: hy.report(fit, folder / "report.html", checks=False)


def measured(model, individuals, memory):
    table = hy.simulate(model, individuals=individuals // 2, trials=20, groups=2, seed=1)
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, job in calls(model, table, Path(folder)):
            if memory:
                tracemalloc.start()
            start = time.perf_counter()
            job()
            seconds = time.perf_counter() - start
            found[name] = tracemalloc.get_traced_memory()[1] / 1e6 if memory else seconds
            tracemalloc.stop()
    return found


if __name__ == "__main__":
    matplotlib.use("Agg")
    warnings.simplefilter("ignore", hy.InferenceWarning)
    memory = "--memory" in sys.argv
    measured(FAMILIES["Beta-Bernoulli"], 20, memory=False)
    for size in SIZES:
        table = pd.DataFrame({name: measured(m, size, memory) for name, m in FAMILIES.items()})
        print(f"\n{size:,} individuals × 20 trials, {'peak MB' if memory else 'seconds'}")
        print(table.round(2).to_string(), flush=True)
