"""A run that is stopped and resumed from its checkpoint is the run that was never stopped."""

import io
import json
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

import unspool as us
from unspool import t

X, Y = np.random.default_rng(0).normal(size=(2, 6, 5, 2))


def fresh(stateful=False, units=2):
    keep = us.Param(np.full(units, 0.5))

    def equations(x):
        h = us.state(2)
        h[t] = keep * h[t - 1] + us.dropout(x, 0.3)
        return h

    return us.tf(us.unroll(us.net(equations), stateful=stateful), backend="graph"), keep


class PowerCut(Exception):
    pass


class Steps(list):
    def __init__(self, fail_at=None):
        self.fail_at = fail_at

    def on_step(self, report):
        if report.step == self.fail_at:
            raise PowerCut
        self.append(report.step)


class SelfShuffling:
    def __init__(self):
        self.random = np.random.default_rng(0)

    def __iter__(self):
        return ((X[rows], Y[rows]) for rows in self.random.permutation(6).reshape(3, 2))


def shuffled_dataset():
    return tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(6, seed=1).batch(2)


RUNS = {
    "stateful": (True, lambda: (X, Y), {"batch_size": 3, "truncate": 3}),
    "tf.data": (False, shuffled_dataset, {"steps_per_epoch": 4}),
    "self-shuffling": (False, SelfShuffling, {}),
    "early stopping": (
        False,
        lambda: (X, Y),
        {
            "batch_size": 2,
            "validation_data": (X, Y),
            "early_stopping": us.EarlyStopping(3, min_delta=9),
        },
    ),
}


@pytest.mark.parametrize(("stateful", "data", "settings"), RUNS.values(), ids=RUNS)
def test_a_resumed_run_is_the_unbroken_one(stateful, data, settings, tmp_path):
    def run(steps, **more):
        model, keep = fresh(stateful)
        optimizer = keras.optimizers.Adam(0.05, gradient_accumulation_steps=2, use_ema=True)
        history = us.fit(
            model, data(), "mse", optimizer, epochs=5, callbacks=[steps], **settings | more
        )
        return dict(history), keep.value, model.state

    whole, rest, none = Steps(), Steps(), Steps()
    expected = run(whole, seed=3)
    with pytest.raises(PowerCut):
        run(Steps(fail_at=9), seed=3, checkpoint=tmp_path, checkpoint_every=7)
    np.testing.assert_equal(run(rest, checkpoint=tmp_path), expected)
    assert rest[0] in (8, 9)
    assert rest[-1] == whole[-1]
    np.testing.assert_equal(run(none, checkpoint=tmp_path), expected)
    assert not none


def test_a_run_that_a_callback_stopped_goes_on_from_that_step(tmp_path):
    class Stop:
        def on_step(self, report):
            report.stop()

    (whole, expected), (parts, keep) = fresh(), fresh()
    settings = {"data": (X, Y), "loss": "mse", "batch_size": 2, "seed": 0}
    history = us.fit(whole, **settings)
    assert us.fit(parts, checkpoint=tmp_path, callbacks=[Stop()], **settings).steps == 1
    assert us.fit(parts, checkpoint=tmp_path, **settings) == history
    np.testing.assert_array_equal(keep.value, expected.value)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    us.fit(fresh()[0], (X, Y), "mse", seed=1, checkpoint=folder)
    return folder / "checkpoint.npz"


def assert_refused(folder, error, message, units=2, **settings):
    (model, keep), content = fresh(units=units), (folder / "checkpoint.npz").read_bytes()
    with pytest.raises(error, match=message):
        us.fit(model, (X, Y), "mse", epochs=2, checkpoint=folder, **settings)
    assert (keep.value == 0.5).all()
    assert (folder / "checkpoint.npz").read_bytes() == content


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"units": 1}, r"shape of keep was \(2,\) and is now \(1,\)"),
        ({"optimizer": "sgd"}, "optimizer was Adam and is now SGD"),
        ({"batch_size": 2}, "batch_size was 6 and is now 2"),
        ({"seed": 2}, "seed was 1 and is now 2"),
    ],
)
def test_another_runs_checkpoint_is_refused(saved, tmp_path, settings, message):
    shutil.copy(saved, tmp_path)
    assert_refused(tmp_path, us.ArgumentError, message, **settings)


def altered(path, header=(), **arrays):
    with np.load(path, allow_pickle=False) as archive:
        members = dict(archive)
    text = json.dumps(json.loads(members["header"].tobytes()) | dict(header))
    content = io.BytesIO()
    np.savez(content, **members | arrays | {"header": np.frombuffer(text.encode(), np.uint8)})
    return content.getvalue()


def test_a_damaged_foreign_or_newer_checkpoint_is_refused(saved, tmp_path):
    whole = saved.read_bytes()
    with np.load(saved) as archive:
        weights = archive["weights_0"].tobytes()
    for content, message in [
        (b"", "damaged"),
        (whole[: len(whole) // 2], "damaged"),
        (whole.replace(weights, weights[::-1]), "CRC"),
        (altered(saved, weights_0=np.array([print, print])), "holds object"),
        (altered(saved, {"facts": {}}), "damaged"),
        (altered(saved, {"format": "other"}), "another program's"),
        (altered(saved, {"version": 2}), "has version 2"),
    ]:
        (tmp_path / "checkpoint.npz").write_bytes(content)
        assert_refused(tmp_path, us.FormatError, message)


def test_a_folder_that_cannot_be_used_is_refused_before_training(saved):
    model, keep = fresh()
    with pytest.raises(us.FileError, match="cannot use"):
        us.fit(model, (X, Y), "mse", checkpoint=saved)
    assert (keep.value == 0.5).all()
