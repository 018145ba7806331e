"""TensorFlow takes seconds to load, so nothing that can do without it may import it."""

import subprocess
import sys

import pytest

USE = "us.unroll(us.Chain(us.layers.LSTM(2), us.layers.Dense(1)))([[[1.0]]])"


@pytest.mark.parametrize(
    ("program", "unwanted"),
    [
        ("import unspool_ir.compiler", {"unspool_unroll", "unspool"}),
        ("import unspool_unroll.compiler", {"unspool"}),
        (f"import unspool as us; {USE}", {"unspool_session"}),
    ],
)
def test_tensorflow_is_not_imported(program, unwanted):
    command = [sys.executable, "-c", f"{program}; import sys; print(*sys.modules)"]
    loaded = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    assert "unspool_ir" in loaded
    assert not loaded & {"tensorflow", "keras", *unwanted}
