"""Shards in one process, in a process pool and on a Dask cluster on loopback."""

import os
import pickle
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pytest

from pmc_ref import OverlapError, PMCError, fusion, metropolis
from tests.tolerance import covers


def normal(centre, x):
    return -0.5 * ((x - centre) ** 2).sum(axis=1)


def broken(x):
    raise OSError("the disk is gone")


def few_at_a_time(centre, x):
    if len(x) > 4000:
        raise MemoryError("too many points")
    return normal(centre, x)


class Travelling:
    """A shard that notes in a file each time that it is unpacked from a message."""

    def __init__(self, centre, log):
        self.centre, self.log = centre, log

    def __call__(self, x):
        return normal(self.centre, x)

    def __setstate__(self, state):
        self.__dict__.update(state)
        with self.log.open("a") as file:
            print(self.centre, file=file)


def fatal(x):
    os._exit(1)


def fatal_once(marker, centre, x):
    """End this process when sampling is under way, unless that has happened before."""
    if x.any() and not marker.exists():
        marker.touch()
        os._exit(1)
    return normal(centre, x)


SHARDS = [partial(normal, centre) for centre in (0, 1, 2)]


def run(shards=SHARDS, **options):
    return fusion.sample_shards(shards, np.zeros(2), 300, rng=np.random.default_rng(0), **options)


def outcome(product):
    result = product.estimate()
    return [s.to_json() for s in product.summaries], result.value.tolist(), result.stderr.tolist()


@pytest.fixture(scope="module")
def alone():
    return run()


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    distributed = pytest.importorskip("dask.distributed")
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            local_directory=str(tmp_path_factory.mktemp("dask")),
            scheduler_kwargs={"allowed_failures": 1},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_the_product_of_three_normals(alone):
    result = alone.estimate(lambda x: np.stack([x, (x - 1) ** 2], axis=1))
    assert covers(result, [[1], [1 / 3]])
    assert not covers(result, [[1.02], [1 / 3]])
    assert covers(alone.log_normalizer, np.log(2 * np.pi / 3) - 2)


def test_chains_too_short_for_a_summary_are_still_refined(rng):
    product = fusion.sample_shards(SHARDS, np.zeros(2), 10, rng=rng, chains=4)
    assert not product.summaries
    assert covers(product.estimate(), 1)
    with pytest.raises(fusion.ShardError, match="outside its bounds"):
        fusion.sample_shards(SHARDS, np.zeros(2), 10, rng=rng, chains=4, bounds=(5, 6))


def test_chains_too_short_for_a_summary_send_no_draws_back(rng):
    returned = []

    def mapper(function, *tasks):
        results = list(map(function, *tasks, strict=True))
        returned.append(len(pickle.dumps(results)))
        return results

    start = np.zeros(2)
    product = fusion.sample_shards(SHARDS, start, 3, rng=rng, chains=200, warmup=0, workers=mapper)
    assert not product.summaries
    assert returned[0] < 3 * 200 * 3 * 2 * 8 / 4  # a quarter of the draws' bytes


def test_local_parameters_are_combined_from_draws():
    product = run(columns=0)
    assert "from draws alone, as some parameters are local" in product.method
    assert (product.rounds, product.log_normalizer) == (0, None)
    assert covers(product.estimate(), 1)


def test_reordered_columns_of_pointwise_densities_are_still_refined():
    shards = [lambda x, c=c: -((x[0] - c) ** 2 + (x[1] - 5) ** 2) / 2 for c in (0, 1)]
    product = run(shards, names=["a", "b"], columns=["b", "a"], vectorized=False, chains=4)
    assert product.names == ("b", "a")
    assert product.rounds > 0
    assert covers(product.estimate(), [5, 0.5])


def test_each_shard_gets_its_own_gradient():
    gradients = [partial(np.subtract, centre) for centre in (0, 1, 2)]
    assert covers(run(gradients=gradients).estimate(), 1)
    with pytest.raises(fusion.ShardError, match="gradient") as caught:
        run(gradients=gradients[::-1])
    assert list(caught.value.failures) == [0, 2]
    with pytest.raises(PMCError, match="one entry for each"):
        run(gradients=gradients[0])


@pytest.mark.parametrize("where", ["pool", "dask"])
def test_data_do_not_travel_once_a_round(where, request, tmp_path):
    workers = 2 if where == "pool" else request.getfixturevalue("client").map
    log = tmp_path / "unpacked"
    log.touch()
    rng = np.random.default_rng(0)
    shards = [Travelling(centre, log) for centre in (0, 1)]
    start = [rng.normal(5, 0.05, (200, 2))]  # so poor that it takes several rounds
    product = fusion.refine(start, shards, rng=rng, workers=workers)
    assert covers(product.estimate(), 0.5)
    assert product.rounds > 3
    assert log.read_text().count("0") <= 3  # each of two workers, and Dask's scheduler


def test_equal_shards_get_different_generators():
    first, second = run([SHARDS[0]] * 2).summaries
    assert not np.array_equal(first.mean, second.mean)


def test_a_pool_gives_the_same_result(alone):
    assert outcome(run(workers=2)) == outcome(alone)


def test_dask_gives_the_same_result(alone, client):
    assert outcome(run(workers=client.map)) == outcome(alone)


def test_workers_do_not_change_an_estimate(rng, client):
    samples = rng.gamma(3, size=(2000, 3, 2))
    a, b, c = (
        fusion.estimate(samples, rng=np.random.default_rng(0), workers=workers).value.tolist()
        for workers in (1, 2, client.map)
    )
    assert a == b == c


def test_the_samplers_run_on_dask_too(client):
    def draws(workers):
        options = {"rng": np.random.default_rng(0), "workers": workers}
        walk = metropolis.random_walk(sd=1)
        return metropolis.sample(SHARDS[0], [0, 0], 4, proposal=walk, warmup=0, **options).draws

    assert np.array_equal(draws(client.map), draws(1))


def test_dask_survives_a_worker_killed_mid_run(alone, client, tmp_path):
    marker = tmp_path / "killed"
    shards = [SHARDS[0], partial(fatal_once, marker, 1), SHARDS[2]]
    assert outcome(run(shards, workers=client.map)) == outcome(alone)
    assert marker.exists()


@pytest.mark.parametrize("where", ["here", "pool", "dask"])
def test_a_failed_shard_is_named_and_the_rest_are_kept(where, alone, request):
    workers = {"here": 1, "pool": 2}.get(where) or request.getfixturevalue("client").map
    with pytest.raises(fusion.ShardError, match=r"shard 1 failed.*the disk is gone") as caught:
        run([SHARDS[0], broken, SHARDS[2]], workers=workers)
    first, missing, last = caught.value.summaries
    assert missing is None
    assert list(caught.value.failures) == [1]
    assert outcome(run(done=[first, None, last])) == outcome(alone)


def test_a_shard_that_fails_while_refining_loses_no_summary(alone):
    with pytest.raises(fusion.ShardError, match=r"shard 2 failed.*too many") as caught:
        run([*SHARDS[:2], partial(few_at_a_time, 2)])
    assert list(caught.value.failures) == [2]
    assert all(caught.value.summaries)
    assert outcome(run(done=caught.value.summaries)) == outcome(alone)


def test_a_summary_in_place_of_a_shard_rules_out_refining(alone):
    product = run([alone.summaries[0], *SHARDS[1:]])
    assert "from draws alone" in product.method
    assert outcome(product)[1:] == outcome(run(refine=False))[1:]


def test_a_dead_process_loses_no_finished_summary(alone):
    with (
        ProcessPoolExecutor(1) as pool,
        pytest.raises(fusion.ShardError, match="shard 2") as caught,
    ):
        run([*SHARDS[:2], fatal], workers=pool.map)
    assert outcome(run(done=caught.value.summaries)) == outcome(alone)


def test_summaries_are_kept_when_they_cannot_be_combined():
    with pytest.raises(fusion.ShardError, match="do not overlap") as caught:
        run([SHARDS[0], partial(normal, 20)], refine=False)
    assert isinstance(caught.value.__cause__, OverlapError)
    assert [summary.mean.round().tolist() for summary in caught.value.summaries] == [
        [0, 0],
        [20, 20],
    ]
    refined = run([SHARDS[0], partial(normal, 20)], done=caught.value.summaries)
    assert covers(refined.estimate(), 10)


def test_a_lambda_for_a_pool_is_explained():
    with pytest.raises(PMCError, match="top of a module"):
        run([lambda x: normal(0, x)] * 2, workers=2)


def test_one_log_density_is_refused():
    with pytest.raises(PMCError, match="two or more"):
        run(SHARDS[0])
