"""What every test in the repository shares."""

import os
import tempfile
from pathlib import Path

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

SHARED_DATA = Path(__file__).resolve().parent.parent / "shared" / "data"


def pytest_addoption(parser):
    parser.addoption("--fresh-kernels", action="store_true", help="use an empty kernel cache")


def pytest_configure(config):
    is_worker = hasattr(config, "workerinput")  # Workers inherit the variable, and share the cache.
    if config.getoption("--fresh-kernels") and not is_worker:
        cache = tempfile.TemporaryDirectory(prefix="unspool-kernels-")
        config.add_cleanup(cache.cleanup)
        os.environ["UNSPOOL_CACHE"] = cache.name


@pytest.fixture(scope="session")
def shared_data():
    """The folder of outside data, which is not part of the repository."""
    if not SHARED_DATA.is_dir():
        pytest.skip(f"outside data is not at {SHARED_DATA}")
    return SHARED_DATA
