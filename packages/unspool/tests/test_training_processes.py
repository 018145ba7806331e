"""Training in real processes: killed and restarted, on several devices, and on two workers."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the runs are forked")


def run(scenario, folder, prefix=()):
    script = Path(__file__).with_name("training_processes.py")
    command = [*prefix, sys.executable, script, scenario, folder]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            command, stdout=log, stderr=log, env=environment, start_new_session=True
        )
        try:
            process.wait(600)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == 0, (folder / "log").read_text()[-4000:]


def assert_same(folder, name, other, tolerance=0.0):
    with np.load(folder / f"{name}.npz") as found, np.load(folder / f"{other}.npz") as expected:
        assert found.files == expected.files
        assert expected["loss"][-1] < expected["loss"][0]
        for key in expected:
            np.testing.assert_allclose(found[key], expected[key], tolerance, tolerance, err_msg=key)


def test_a_run_killed_at_random_moments_ends_with_the_weights_of_an_unbroken_one(tmp_path):
    run("kills", tmp_path)
    assert not (tmp_path / "cut.npz").exists()
    assert_same(tmp_path, "resumed", "unbroken")
    assert os.listdir(tmp_path / "run") == ["checkpoint.npz"]


def test_mirrored_devices_match_one_and_outlive_a_step_that_is_not_finite(tmp_path):
    run("mirrored", tmp_path)
    assert_same(tmp_path, "mirrored", "one", 1e-5)
    assert "log in the equation below first gave" in (tmp_path / "error.txt").read_text()
    with np.load(tmp_path / "after.npz") as after:
        np.testing.assert_allclose([after["loss"], after["gain"]], [1, 0.99], rtol=1e-6)


@pytest.fixture(scope="module")
def two_workers(tmp_path_factory):
    """TensorFlow's worker listens on every interface, so it is given none but loopback."""
    if not (shutil.which("unshare") and shutil.which("ip")):
        pytest.skip("a network namespace needs unshare and ip")
    for flags in ("-n", "-rn"):
        prefix = ["unshare", flags, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            folder = tmp_path_factory.mktemp("workers")
            run("workers", folder, prefix)
            return folder
    return pytest.skip("a network namespace is not permitted here")


def test_two_workers_match_one_process(two_workers):
    assert_same(two_workers, "worker0", "one", 1e-5)
    assert_same(two_workers, "worker1", "worker0")


def test_two_workers_recover_after_one_is_killed(two_workers):
    with np.load(two_workers / "at_the_kill.npz") as saved:
        facts = json.loads(saved["header"].tobytes())["facts"]
    assert facts["steps"] > 0
    assert len(facts["epochs"]) < 4
    for name in ("recovered0", "recovered1"):
        assert_same(two_workers, name, "worker0")
    assert not list(two_workers.glob("*.unused"))
