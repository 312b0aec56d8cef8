"""``pmc-ref vectors``: inputs and exact outputs of the deterministic parts, as JSON."""

import json
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from pmc_ref import __version__, diagnostics, finite, product, targets
from pmc_ref._core.atomic import replacing
from pmc_ref._core.checks import Array
from pmc_ref._samplers.hamiltonian import Metric, Point, leapfrog
from pmc_ref.cli._output import check_output
from pmc_ref.cli._targets import parse_target

__all__ = ["run"]

#: It rises when a kind's meaning or fields change. New kinds and cases may come at any time.
VERSION = 1
RTOL, ATOL = 1e-9, 1e-12

#: Each case is a kind, its inputs, and the expected outputs.
type Cases = Iterator[tuple[str, dict[str, Any], dict[str, Any]]]


def run(options: Namespace) -> int:
    """Write one case on each line of a JSON document."""
    check_output(options.output)
    rng = np.random.default_rng(options.seed)
    # New kinds go last, so that a seed keeps giving the same cases of the older ones.
    makers = (_densities, _acceptances, _matrices, _pmc, _products, _diagnostics, _leapfrogs)
    counts: Counter[str] = Counter()
    lines = []
    for kind, inputs, expected in chain.from_iterable(make(rng) for make in makers):
        counts[kind] += 1
        case = {"id": f"{kind}/{counts[kind]}", "kind": kind, "rtol": RTOL, "atol": ATOL}
        lines.append(json.dumps(_plain(case | {"inputs": inputs, "expected": expected})))
    head = json.dumps({"format": "pmc-ref vectors", "version": VERSION, "library": __version__})
    text = head[:-1] + ', "cases": [\n' + ",\n".join(lines) + "\n]}"
    if options.output:
        with replacing(options.output) as file:
            file.write(text + "\n")
    else:
        print(text)
    return 0


def _plain(value: Any) -> Any:
    """Return lists for arrays, and the string "-inf", which JSON has no number for."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, list):
        return list(map(_plain, value))
    return "-inf" if value == -np.inf else value


def _points(text: str, size: int, rng: np.random.Generator) -> Array:
    """Draw from a named target. SciPy's laws are drawn by NumPy, so that the cases of a seed do
    not depend on how `targets` inverts a distribution function."""
    by_numpy: dict[str, Callable[[], Any]] = {
        "beta:3,9": lambda: rng.beta(3, 9, size),
        "gamma:3,2": lambda: rng.gamma(3, 1 / 2, size),
        "gamma:3": lambda: rng.gamma(3, 1, size),
        "t:4": lambda: rng.standard_t(4, size),
        "poisson:3.5": lambda: rng.poisson(3.5, size),
    }
    x = by_numpy[text]() if text in by_numpy else parse_target(text)[0].sample(size, rng=rng)
    return np.asarray(x, dtype=float).reshape(size, -1).round(4)


def _densities(rng: np.random.Generator) -> Cases:
    joint = ["quadratic", "correlated:3,0.8", "mixture:2,4,0.3", "banana", "funnel:3"]
    line = ["uniform:-1,3,dim=2", "normal:1,2", "beta:3,9", "gamma:3,2", "t:4", "poisson:3.5"]
    for text in joint + line:
        target, name = parse_target(text)
        # The last two points are far in the tails, or outside the support.
        far = np.outer([-2.5, 40], np.ones(target.dim))
        x = np.vstack([_points(text, 5, rng), far])
        yield "log_density", {"target": name, "x": x}, {"log_density": target.log_density(x)}


def _acceptances(rng: np.random.Generator) -> Cases:
    for text, proposal in [
        ("quadratic", "random_walk"),
        ("gamma:3", "log_walk"),
        ("t:4", "independence"),
    ]:
        target, name = parse_target(text)
        x, step = _points(text, 12, rng), 0.5 * rng.normal(size=(12, target.dim))
        y = {"random_walk": x + step, "log_walk": x * np.exp(step), "independence": step}[proposal]
        y = y.round(6)
        if proposal == "log_walk":
            log_hastings = np.log(y / x).sum(axis=1)
        else:
            log_hastings = (proposal == "independence") * (y**2 - x**2).sum(axis=1) / (2 * 0.5**2)
        log_ratio = target.log_density(y) - target.log_density(x) + log_hastings
        inputs = {"target": name, "proposal": proposal, "sd": 0.5, "x": x, "y": y}
        yield "acceptance", inputs, {"probability": np.exp(np.minimum(log_ratio, 0))}


def _matrices(rng: np.random.Generator) -> Cases:
    for states in (3, 5):
        weights = rng.integers(1, 10, states)
        proposal = (rng.multinomial(64 - states, np.full(states, 1 / states), states) + 1) / 64
        expected = {
            "acceptance": finite.acceptance_matrix(weights, proposal),
            "transition": finite.metropolis_matrix(weights, proposal),
        }
        yield "metropolis_matrix", {"weights": weights, "proposal": proposal}, expected
    weights = rng.integers(1, 10, (2, 3))
    for scan in ("systematic", "random"):
        expected = {"transition": finite.gibbs_matrix(weights, scan=scan)}
        yield "gibbs_matrix", {"weights": weights, "scan": scan}, expected


def _pmc(rng: np.random.Generator) -> Cases:
    for factors, p, consensus in [(2, 1, "mean"), (3, 2, "mean"), (3, 2, "precision_weighted")]:
        samples = (rng.normal(size=(20, factors, p)) * rng.uniform(1, 3, (factors, p))).round(4)
        parts: dict[str, Any] = {
            "consensus": getattr(product, consensus),
            "discrepancy": product.anchored_differences,
            "regressor": product.ols,
        }
        expected = {
            "C": parts["consensus"](samples),
            "D": parts["discrepancy"](samples),
            "mean": product.pmc(samples, None, **parts),
            "mean_square": product.pmc(samples, np.square, **parts),
        }
        yield "pmc", {"samples": samples, "consensus": consensus}, expected


def _products(rng: np.random.Generator) -> Cases:
    for p in (1, 3):
        roots = rng.integers(-3, 4, (3, p, p))
        means, covs = rng.normal(size=(3, p)).round(2), roots @ roots.swapaxes(1, 2) + np.eye(p)
        exact = targets.product(map(targets.gaussian, means, covs, strict=True))
        expected = {"mean": exact.mean, "cov": exact.cov}
        yield "gaussian_product", {"means": means, "covs": covs}, expected
    for family, keys in [("beta", ("a", "b")), ("gamma", ("shape", "rate"))]:
        first, second = rng.uniform(1, 9, (2, 3)).round(1)
        factors = [parse_target(f"{family}:{a},{b}")[0] for a, b in zip(first, second, strict=True)]
        exact = targets.product(factors)
        expected = {"mean": exact.mean[0], "variance": exact.cov[0, 0]}
        yield f"{family}_product", dict(zip(keys, (first, second), strict=True)), expected


def _diagnostics(rng: np.random.Generator) -> Cases:
    # Independent; sticky, with ties and an odd length; and one chain apart from the rest.
    for length, rho, digits, shift in [(100, 0, 4, 0), (101, 0.8, 1, 0), (100, 0.3, 4, 2)]:
        x = rng.normal(size=(4, length))
        for t in range(1, length):
            x[:, t] += rho * x[:, t - 1]
        x[0] += shift
        draws = x.round(digits)[:, :, np.newaxis]
        expected = {
            "rhat": diagnostics.rhat(draws)[0],
            "ess_bulk": diagnostics.ess(draws)[0],
            "ess_tail": diagnostics.ess(draws, method="tail")[0],
            "ess_mean": diagnostics.ess(draws, method="mean")[0],
            "mcse": diagnostics.mcse(draws)[0],
        }
        if digits == 1:  # with ties, it turns on the last bit of a quantile
            del expected["ess_tail"]
        yield "diagnostics", {"chains": draws[:, :, 0]}, expected


def _leapfrogs(rng: np.random.Generator) -> Cases:
    for text, size, steps, metric in [
        ("normal:1,2", 1.5, 4, [[1]]),
        ("correlated:3,0.8", 0.6, 1, [[1, 0.5, 0], [0.5, 2, 0.3], [0, 0.3, 0.5]]),
        ("banana", 0.1, 8, [[25, 0], [0, 2]]),
    ]:
        target, name = parse_target(text)
        assert isinstance(target, targets.SmoothTarget)
        x, momentum = _points(text, 6, rng), rng.normal(size=(6, target.dim)).round(4)
        mass = Metric(np.linalg.cholesky(np.array(metric, dtype=float)))
        gradient, sizes = target.grad_log_density, np.full((len(x), 1), size)
        y, end, _ = leapfrog(gradient, Point(x, momentum, gradient(x)), sizes, sizes, steps, mass)
        fall = (mass.standard(momentum) ** 2 - mass.standard(end) ** 2).sum(axis=1) / 2
        log_ratio = target.log_density(y) - target.log_density(x) + fall
        inputs = {"target": name, "x": x, "momentum": momentum, "inverse_mass": metric}
        expected = {"x": y, "momentum": end, "probability": np.exp(np.minimum(log_ratio, 0))}
        yield "leapfrog", inputs | {"step_size": size, "steps": steps}, expected
