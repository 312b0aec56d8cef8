"""Files are replaced whole, and workers stop, explain a death and keep what they finished."""

import errno
import importlib.util
import multiprocessing
import os
import signal
import stat
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from pmc_ref import PMCError, metropolis
from pmc_ref._core.atomic import replacing
from pmc_ref._core.workers import attempt_all, call_with, open_workers
from pmc_ref.cli import main

posix = pytest.mark.skipif(os.name != "posix", reason="needs links, modes and signals")


@pytest.mark.parametrize("name", ["out.csv", "out.npy"])
@pytest.mark.parametrize(
    ("failure", "status"), [(OSError(errno.ENOSPC, "No space left"), 2), (KeyboardInterrupt(), 130)]
)
def test_a_failed_write_leaves_the_old_file(name, failure, status, tmp_path, monkeypatch, capsys):
    def fail(descriptor):
        raise failure

    (path := tmp_path / name).write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    assert main(["starts", "--target", "quadratic", "--size", "5", "-o", str(path)]) == status
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]
    assert status == 130 or f"{path}: No space left" in capsys.readouterr().err


@posix
def test_links_and_permissions_survive(tmp_path):
    (target := tmp_path / "target").write_text("old")
    target.chmod(0o640)
    (link := tmp_path / "link").symlink_to(target)
    with replacing(link) as file:
        file.write("new")
        assert target.read_text() == "old"
    assert link.is_symlink()
    assert (target.read_text(), stat.S_IMODE(target.stat().st_mode)) == ("new", 0o640)

    with replacing(tmp_path / "ours"), open(tmp_path / "plain", "w"):
        pass
    assert (tmp_path / "ours").stat().st_mode == (tmp_path / "plain").stat().st_mode


@posix
def test_standard_output_is_written_in_place(tmp_path):
    code = "import pmc_ref._core.atomic as a\nwith a.replacing('/dev/stdout') as f: f.write('b')"
    (log := tmp_path / "log").write_text("a")
    with log.open("a") as file:
        subprocess.run([sys.executable, "-c", code], stdout=file, check=True)
    assert log.read_text() == "ab"


class AwkwardError(Exception):
    def __init__(self, first, second):
        super().__init__(first + second)


def fail_awkwardly():
    raise AwkwardError("cannot be ", "unpickled")


@pytest.mark.parametrize("where", ["here", "pool", "map", "threads", "processes"])
def test_every_kind_of_workers_keeps_each_outcome(where):
    jobs = [partial(int, "1"), partial(int, "x"), partial(int, "3")]
    with ThreadPoolExecutor(2) as threads, ProcessPoolExecutor(1) as processes:
        kinds = {"here": 1, "pool": 2, "map": map, "threads": threads.map, "processes": processes}
        first, failure, last = attempt_all(jobs, kinds[where])
        assert (first, type(failure), last) == (1, ValueError, 3)
        with open_workers(kinds[where], [abs, str]) as pool:
            outcomes = pool.submit([(1, call_with(-2)), (0, call_with(-2))])
            assert outcomes + pool.run([call_with(-5)]) == ["-2", 2, 5]


def test_a_dead_process_loses_only_its_own_job():
    jobs = [partial(os._exit, 9), partial(os._exit, 9), fail_awkwardly, partial(int, "4")]
    dead, _, awkward, last = attempt_all(jobs, 2)
    assert "a worker process died (exit code 9)" in str(dead)
    assert "cannot be unpickled" in str(awkward)
    assert last == 4


def fatal(x):
    os._exit(1)


def test_a_sampler_explains_a_dead_worker(rng):
    with ProcessPoolExecutor(1) as executor:
        for workers in (2, executor.map):
            with pytest.raises(PMCError, match="worker process died"):
                metropolis.sample(fatal, np.zeros(1), 10, rng=rng, workers=workers)


def slow(finished, parent):
    if parent:
        os.kill(parent, signal.SIGINT)
    threading.Event().wait(30)
    finished.touch()


@posix
def test_an_interrupt_does_not_wait_for_running_jobs(tmp_path, request):
    # A run in the background starts with the signal ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(partial(signal.signal, signal.SIGINT, previous))
    before = set(multiprocessing.active_children())
    jobs = [partial(slow, tmp_path / "finished", os.getpid() * (k == 1)) for k in range(4)]
    with pytest.raises(KeyboardInterrupt):
        attempt_all(jobs, 2)
    assert set(multiprocessing.active_children()) <= before
    assert not (tmp_path / "finished").exists()


def test_a_density_that_uses_jax_does_not_hang_its_workers(tmp_path):
    if not importlib.util.find_spec("jax"):
        pytest.skip("JAX is not installed")
    script = tmp_path / "script.py"
    script.write_text(
        "import jax.numpy as jnp, numpy as np\n"
        "from pmc_ref import metropolis\n"
        "def density(x):\n"
        "    return -jnp.sum(jnp.tanh(x @ jnp.eye(2)) ** 2 + x**2, axis=1)\n"
        "if __name__ == '__main__':\n"
        "    density(np.zeros((3, 2)))\n"
        "    rng = np.random.default_rng(0)\n"
        "    print(metropolis.sample(density, [0, 0], 5, rng=rng, warmup=0, workers=2))\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert "32 chains of 5 draws" in done.stdout
