"""``pmc-ref refine``: the exact product, from sites that return their log densities in files.

The command keeps no state but those files. Each run starts again from the seed and replays the
rounds that the sites have answered, until it reaches the answer or a round that they have not.
"""

from argparse import Namespace

import numpy as np

from pmc_ref import fusion
from pmc_ref._core.checks import brief
from pmc_ref._draws.draws import column_names
from pmc_ref._draws.files import Source, write_points
from pmc_ref.cli import _inputs
from pmc_ref.cli._estimators import Verified
from pmc_ref.cli._exchange import AwaitingSites, Exchange
from pmc_ref.cli._factors import dimension, naming_files, read_factors, shared_prior
from pmc_ref.cli._outcome import Outcome
from pmc_ref.cli._output import check_output, say, say_json
from pmc_ref.errors import PMCError
from pmc_ref.results import plus_minus

__all__ = ["run"]

WAITING = 3


def run(options: Namespace) -> int:
    """Print the answer, or else say which points the sites must evaluate."""
    check_output(options.output, options.factors, points=True)
    factors = read_factors(options.factors, options)
    start = [factor.draws if isinstance(factor, Source) else factor for factor in factors]
    names = next((item.names for item in start if item.names), None)
    p, count = dimension(factors[0]), options.sites or len(factors)
    log_prior, prior = shared_prior(options, p, count)
    exchange = Exchange(options.folder, column_names(names, p), count)
    rng = np.random.default_rng(options.seed)
    settings = {"size": options.points, "bounds": _inputs.bounds(options, names, p)}
    try:
        product = fusion.refine_with(start, exchange, rng=rng, shared_prior=log_prior, **settings)
    except AwaitingSites as waiting:
        _ask_sites(waiting, count, options.json)
        return WAITING
    except PMCError as error:
        raise naming_files(error, exchange.sites if exchange.number else options.factors) from None

    answer = Verified("refine", product.summary(options.quantiles), "")
    outcome = Outcome(options.factors, factors, answer, prior, options.quantiles)
    assert product.log_normalizer
    value, stderr = float(product.log_normalizer.value), float(product.log_normalizer.stderr)
    if options.output:
        write_points(options.output, product.sample(options.size, rng=rng), product.names)
    if options.json:
        extra = {"rounds": product.rounds, "log_normalizer": {"value": value, "stderr": stderr}}
        say_json({"done": True} | outcome.document() | extra)
        return 0
    say(*outcome.lines(), f"log normalising constant: {plus_minus(value, stderr)}")
    if options.output:
        say(f"wrote {options.size:,} draws of the product to {options.output}")
    return 0


def _ask_sites(waiting: AwaitingSites, count: int, as_json: bool) -> None:
    if as_json:
        place = {"round": waiting.number, "points": str(waiting.points), "size": waiting.size}
        say_json({"done": False} | place | {"sites": count, "received": waiting.received})
        return
    say(
        f"round {waiting.number}: send {waiting.points} ({waiting.size:,} rows) to each site.",
        f"Put each site's answer in {waiting.points.parent}, as SITE.csv with the columns id and",
        f"log_density. Then run this command again. Received so far: {brief(waiting.received)}.",
    )
