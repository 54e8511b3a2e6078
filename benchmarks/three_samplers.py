"""The accuracy template's model and data by each sampler: one answer, at three speeds."""

import runpy
import time
from pathlib import Path

import pandas as pd

import hierarchy as hy

template = runpy.run_path(str(Path(__file__).parents[1] / "models" / "accuracy.py"))
trials = template["load"]()

rows = {}
for method in ("collapsed", "gibbs", "nuts"):
    start = time.perf_counter()
    fit = hy.fit(template["model"], trials, **template["LAYOUT"], method=method, seed=1)
    seconds = time.perf_counter() - start
    means = fit.summary().filter(like="mean(", axis=0)
    shown = {name: f"{row['mean']:.4f} ± {row['mcse_mean']:.4f}" for name, row in means.iterrows()}
    rows[method] = shown | {"checks pass": fit.diagnostics.ok, "seconds": round(seconds, 2)}

print(
    "\nThe same posterior means by three samplers (± Monte Carlo error; times include compiling):"
)
print(pd.DataFrame(rows).T.to_string())
