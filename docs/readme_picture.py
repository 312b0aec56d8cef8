"""Make the README's picture: ``python docs/readme_picture.py``."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from pmc_ref import fusion, plot
from pmc_ref.validate.gallery import FAULTS

rng = np.random.default_rng(0)
figure = Figure((10.5, 3.3), layout="constrained")
left, middle, right = figure.subplots(1, 3)

fault = FAULTS["stale_gibbs"]
plot.joint(fault.draws(rng=rng, chains=5000, size=200).reshape(-1, 2), fault.target, ax=left)
left.set_title("A Gibbs sampler with a bug")
report = fault.check(rng=rng)
plot.evidence(report, count=3, ax=middle).set_title(f"The oracle's verdict: {report.verdict}")

factors = [rng.gamma(3, size=200_000), rng.normal(5, 1.8, size=200_000)]
plot.factors(factors, fusion.fuse(factors, rng=rng), ax=right)
right.set(title="A product, from draws alone", xlim=(-1, 12))

figure.savefig(Path(__file__).with_name("readme.png"), dpi=110)
