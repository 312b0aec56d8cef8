"""The oracle's verdicts on the samplers of emcee, BlackJAX, NumPyro and dynesty.

    python -m benchmarks.libraries [emcee] [blackjax] [numpyro] [dynesty]

Each failure is followed by a calculation that does not use the oracle: plain averages over
independent runs, set against the target's exact moments. The manual shows the functions between
the "recipe" comments, so they are kept short.
"""

import argparse
import re
import time
from functools import partial
from importlib.metadata import version

import numpy as np
from scipy import stats

from pmc_ref import targets, validate

#: Small, smooth and far from Gaussian.
TARGET = targets.banana(curvature=0.4, scale=1.5)
#: What a failure is confirmed by. For independent rows, the third equals the second.
MOMENTS = ("mean", "variance", "variance of the sum over rows, for each row,")


def emcee_kernel(move, target):
    import emcee

    # recipe: emcee
    sampler = emcee.EnsembleSampler(32, target.dim, target.log_density, moves=move, vectorize=True)

    def step(x, rng):
        sampler.random_state = np.random.RandomState(rng.integers(2**32)).get_state()
        return sampler.run_mcmc(x, 1, store=False, skip_initial_state_check=True).coords

    return {"step": step, "batch": 32}
    # end of recipe


def emcee_checks():
    from emcee import moves

    # Ensembles mix slowly on a curved ridge, which would hide a small bias from a default check.
    target = targets.gaussian(np.zeros(5), 1)
    chosen = {
        "StretchMove": moves.StretchMove(),
        "WalkMove": moves.WalkMove(),
        "KDEMove": moves.KDEMove(),
        "DEMove": moves.DEMove(),
        "DESnookerMove": moves.DESnookerMove(),
        "GaussianMove": moves.GaussianMove(0.5),
        "GaussianMove, full covariance": moves.GaussianMove(0.5 * target.cov),
        "GaussianMove, one coordinate": moves.GaussianMove(1.0, mode="random", factor=2.0),
    }
    for name, move in chosen.items():
        yield name, partial(judge_kernel, emcee_kernel(move, target), target=target)


def blackjax_kernel(algorithm):
    import jax

    # recipe: blackjax
    keys = jax.jit(lambda seed: jax.random.split(jax.random.key(seed), 2000))
    start, move = jax.jit(jax.vmap(algorithm.init)), jax.jit(jax.vmap(algorithm.step))
    init = lambda x, rng: start(x, keys(rng.integers(2**31)))  # noqa: E731
    step = lambda state, rng: move(keys(rng.integers(2**31)), state)[0]  # noqa: E731
    return {"step": step, "init": init, "position": lambda state: state.position, "batch": 2000}
    # end of recipe


def blackjax_checks():
    import blackjax
    import jax
    import jax.numpy as jnp

    density, ones = TARGET.log_density, jnp.ones(2)

    def wide(key):
        return 3 * jax.random.normal(key, (2,))

    def likelihood(x):  # beside a N(0, 4 I) prior
        return density(x) + x @ x / 8

    algorithms = {
        "normal_random_walk": blackjax.normal_random_walk(density, 1.5 * ones),
        "irmh": blackjax.irmh(density, wide, lambda _, to: -to.position @ to.position / 18),
        "mala": blackjax.mala(density, 0.4),
        "barker": blackjax.barker(density, 1.0),
        "hmc": blackjax.hmc(density, 0.5, ones, 4),
        "multinomial_hmc": blackjax.multinomial_hmc(density, 0.5, ones, 4),
        "dynamic_hmc": blackjax.dynamic_hmc(density, 0.5, ones),
        "nuts": blackjax.nuts(density, 0.5, ones, max_num_doublings=4),
        "ghmc": blackjax.ghmc(density, 0.5, ones, 0.3, 0.15),
        "adjusted_mclmc": blackjax.adjusted_mclmc(density, 0.8, num_integration_steps=3),
        "elliptical_slice": blackjax.elliptical_slice(likelihood, mean=0 * ones, cov=4 * ones),
        "mgrad_gaussian": blackjax.mgrad_gaussian(likelihood, 4 * jnp.eye(2), step_size=1.0),
        "slice_sampling": blackjax.slice_sampling(density, width=2.0),
        "coordinate_slice": blackjax.coordinate_slice(density, initial_widths=2.0),
    }
    for name, algorithm in algorithms.items():
        yield name, partial(judge_kernel, blackjax_kernel(algorithm))
    unadjusted = blackjax_kernel(blackjax.mclmc(density, L=2.0, step_size=1.5))
    yield "mclmc (unadjusted)", partial(judge_kernel, unadjusted)
    yield "mclmc, allowed=0.2", partial(judge_kernel, unadjusted, allowed=0.2)


def numpyro_kernel(kernel):
    import jax

    # recipe: numpyro kernel
    start = jax.jit(jax.vmap(lambda seed, x: kernel.init(jax.random.key(seed), 0, x, (), {})))
    move = jax.jit(jax.vmap(lambda state: kernel.sample(state, (), {})))
    init = lambda x, rng: start(rng.integers(2**31, size=len(x)), x)  # noqa: E731
    return {"step": lambda s, rng: move(s), "init": init, "position": lambda s: s.z, "batch": 2000}
    # end of recipe


def numpyro_fit(model):
    import jax
    from numpyro.infer import MCMC, NUTS

    # recipe: numpyro fit
    mcmc = MCMC(NUTS(model), num_warmup=200, num_samples=200, progress_bar=False)
    run = jax.jit(lambda seed, y: (mcmc.run(jax.random.key(seed), y), mcmc.get_samples())[1])
    return lambda y, rng: run(rng.integers(2**31), y)
    # end of recipe


def numpyro_checks():
    import numpyro
    from numpyro import distributions, infer

    fixed = {
        "potential_fn": lambda x: -TARGET.log_density(x),
        "step_size": 0.5,
        "adapt_step_size": False,
        "adapt_mass_matrix": False,
    }
    kernels = {
        "HMC": infer.HMC(trajectory_length=2.0, **fixed),
        "NUTS": infer.NUTS(max_tree_depth=4, **fixed),
        "BarkerMH": infer.BarkerMH(**fixed),
    }
    for name, kernel in kernels.items():
        yield name, partial(judge_kernel, numpyro_kernel(kernel))

    def model(y):
        mu = numpyro.sample("mu", distributions.Normal(0, 2))
        sigma = numpyro.sample("sigma", distributions.LogNormal(0, 0.5))
        numpyro.sample("y", distributions.Normal(mu, sigma), obs=y)

    def simulate(theta, rng):
        return rng.normal(theta["mu"], theta["sigma"], (10, len(theta["mu"]))).T

    def judge_fit(rng):
        prior = {"mu": stats.norm(0, 2), "sigma": stats.lognorm(0.5)}
        return validate.check_fit(prior, simulate, numpyro_fit(model), rng=rng), None

    yield "NUTS with warm-up, by check_fit", judge_fit


def dynesty_run(target, rng, **options):
    import dynesty

    # recipe: dynesty
    box = lambda u: 60 * u - 30  # noqa: E731
    sampler = dynesty.NestedSampler(target.log_density, box, target.dim, rstate=rng, **options)
    sampler.run_nested(print_progress=False)
    return sampler.results
    # end of recipe


def dynesty_checks():
    modes = targets.suite()["two_modes"]
    for sample in "unif", "rwalk":
        run = partial(dynesty_run, modes, nlive=100, sample=sample, bootstrap=0)
        yield f"NestedSampler, {sample}", partial(judge_runs, run, modes)


def judge_kernel(kernel, rng, target=TARGET, **options):
    """Return the report, and a function that gives independent averages without the oracle."""

    def averages(rng, steps=300):
        x = target.sample(kernel["batch"], rng=rng)
        state, total = kernel["init"](x, rng) if "init" in kernel else x, 0
        for _ in range(steps):
            state = kernel["step"](state, rng)
            x = np.asarray(kernel["position"](state) if "position" in kernel else state)
            spread = len(x) * (x.mean(axis=0) - target.mean) ** 2
            total += np.r_[x.mean(axis=0), ((x - target.mean) ** 2).mean(axis=0), spread]
        return total / steps

    report = validate.check_kernel(target=target, rng=rng, **kernel, **options)
    return report, partial(confirm, averages, target)


def judge_runs(run, target, rng):
    def averages(rng):
        results = run(rng)
        x = results["samples"]
        return results.importance_weights() @ np.hstack([x, (x - target.mean) ** 2])

    return validate.check_runs(run, target, rng=rng), partial(confirm, averages, target)


def confirm(averages, target, rng, runs=30):
    """Describe the moment whose average over independent runs is farthest from the truth."""
    values = np.array([averages(rng) for _ in range(runs)])
    variances = np.diag(target.cov)
    truth = np.r_[target.mean, variances, variances][: values.shape[1]]
    mean, error = values.mean(axis=0), stats.sem(values)
    j = np.argmax(np.abs(mean - truth) / error)
    kind, column = divmod(j, target.dim)
    verdict = "confirmed" if abs(mean[j] - truth[j]) > 5 * error[j] else "NOT CONFIRMED"
    return (
        f"{verdict}: the {MOMENTS[kind]} of x{column} is {mean[j]:.4f} ± "
        f"{error[j]:.4f} in {runs} plain runs, and should be {truth[j]:.4f}"
    )


LIBRARIES = {
    "emcee": emcee_checks,
    "blackjax": blackjax_checks,
    "numpyro": numpyro_checks,
    "dynesty": dynesty_checks,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("libraries", nargs="*", help=", ".join(LIBRARIES))
    parser.add_argument("--only", default="", help="a regular expression for samplers' names")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    for library in options.libraries or LIBRARIES:
        print(library, version(library))
        for name, judge in LIBRARIES[library]():
            if not re.search(options.only, name):
                continue
            started = time.process_time()
            report, confirmation = judge(rng)
            seconds = time.process_time() - started
            figures = f"{report.size:>9,} {report.resolution:6.3f} {seconds:5.1f} s"
            print(f"  {name:<32} {report.verdict:<12} {figures}", flush=True)
            if not report:
                print(f"    {report.reason}")
            if report.verdict == "fail" and confirmation:
                print(f"    {confirmation(rng)}", flush=True)


if __name__ == "__main__":
    main()
