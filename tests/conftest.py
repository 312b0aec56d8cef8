import os
import zlib

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

# Parallel workers inherit this. With more threads each, they would only crowd each other out.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture
def rng(request):
    """A generator seeded by the test's name, so that nobody picks a seed."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))
