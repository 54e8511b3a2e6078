"""How long hy.check and hy.compare take, on a usual study and on a million individuals."""

import time
from collections.abc import Callable

import hierarchy as hy

ACCURACY = hy.Model(
    group={"mu": hy.Beta(1, 1), "kappa": hy.LogNormal(3, 1.5)},
    individual={"theta": hy.Beta(mu="mu", nu="kappa")},
    observed={"x": hy.Bernoulli("theta")},
)
COUNTS = hy.Model(
    group={"mu": hy.LogNormal(1, 1), "kappa": hy.LogNormal(3, 1.5)},
    individual={"theta": hy.Gamma("kappa", "kappa / mu")},
    observed={"x": hy.Poisson("theta")},
)
STUDIES = {"316 × 24 trials": (ACCURACY, 316, 24), "1,000,000 counts": (COUNTS, 10**6, 1)}


def seconds(job: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    job(*arguments)
    return time.perf_counter() - start


if __name__ == "__main__":
    print(f"{'study':<18}{'check':>8}{'compare':>10}")
    for name, (model, individuals, trials) in STUDIES.items():
        known = model.given(mu=0.7, kappa=10)
        table = hy.simulate(known, individuals=individuals, trials=trials, seed=1)
        fits = {
            label: hy.fit(each, table, individual="individual", seed=1)
            for label, each in (("fitted", model), ("known", known))
        }
        checking, comparing = seconds(hy.check, fits["fitted"]), seconds(hy.compare, fits)
        print(f"{name:<18}{checking:>6.2f} s{comparing:>8.2f} s")
