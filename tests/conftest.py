import os
import signal

import pytest
from hypothesis import settings
from learners import CASES

os.environ.setdefault("MPLBACKEND", "Agg")
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores Ctrl-C, which hangs its tests.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=CASES, ids=str)
def case(request):
    return request.param


@pytest.fixture(params=[case for case in CASES if case.name not in ("td", "klstd")], ids=str)
def controller(request):
    return request.param
