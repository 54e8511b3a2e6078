"""From a new process to a printed summary, with warm disk caches: `hy.fit` beside `pm.sample`."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from cases import CASES

OURS = """
import pandas as pd, hierarchy as hy
from cases import CASES
print(hy.fit(CASES[{name!r}].model, pd.read_csv({path!r}), individual="subject", seed=1).summary())
"""
THEIRS = """
import pandas as pd, pymc as pm, arviz as az
from rivals.shared import GAMMA, merged
from rivals.with_pymc import written
model = written({kind!r}, "centred", merged({kind!r}, pd.read_csv({path!r})))
tree = pm.sample(chains=4, cores=2, random_seed=1, quiet=True, model=model)
print(az.summary(tree, var_names=GAMMA[{kind!r}]))
"""


def seconds(code):
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parent, check=True, capture_output=True
    )
    return time.perf_counter() - start


if __name__ == "__main__":
    for name in ("lecture", "psychometric"):
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder) / "table.csv")
            CASES[name].data(1).to_csv(path, index=False)
            programs = [
                p.format(name=name, kind=CASES[name].kind, path=path) for p in (OURS, THEIRS)
            ]
            # The first round fills the caches.
            ours, theirs = np.median([[*map(seconds, programs)] for _ in range(4)][1:], axis=0)
        print(
            f"{name}: hierarchy {ours:.2f} s, pm.sample {theirs:.2f} s: {theirs / ours:.1f}× sooner"
        )
