"""What every test in the repository shares."""

import os
from pathlib import Path

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

SHARED_DATA = Path(__file__).resolve().parent.parent / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    """The folder of outside data, which is not part of the repository."""
    if not SHARED_DATA.is_dir():
        pytest.skip(f"outside data is not at {SHARED_DATA}")
    return SHARED_DATA
