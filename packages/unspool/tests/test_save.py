"""Saving and loading as a user meets them. `test_file_format.py` is about the bytes."""

import copy
import os
import resource
import signal
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import unspool as us
from unspool import t
from unspool._archive import from_bytes, to_bytes

X = np.random.default_rng(0).normal(size=(2, 6, 3)).astype(np.float32)


class Cell(us.Net):
    def __init__(self, n=4, seed=0, dtype="float32"):
        self.W = us.Param(us.init.glorot((3, n), seed), dtype=dtype)
        self.U = us.Param(us.init.glorot((n, n), seed + 1))
        self.start = us.Param(np.full(n, 0.3), trainable=False)

    def forward(self, x):
        h = us.state(self.U.shape[0], init=self.start)
        h[t] = us.tanh(us.dropout(x + x[t - 2], 0.3) @ self.W + h[t - 1] @ self.U)
        return h * (1 + us.step())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.unspool"


def reloaded(net, *examples):
    return from_bytes(to_bytes(net, *examples))


def python(code, *args):
    return subprocess.run([sys.executable, "-c", code, *args], capture_output=True, text=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("turn", [lambda net: net, us.flip])
def test_a_loaded_net_runs_and_trains_as_the_original(turn, dtype):
    net = Cell(dtype=dtype)
    loaded = reloaded(net, X)
    a, b = (us.unroll(turn(n), stateful=True) for n in (net, loaded))
    for model in (a, b):
        y = model(X, training=True, seed=5, lengths=[6, 4])
        model.backward(y, X, lengths=[6, 4])
        model.update(0.1)
    assert_array_equal(b(X, training=True, seed=6), a(X, training=True, seed=6), strict=True)
    assert list(b.state) == list(a.state)
    assert list(loaded.params()) == ["W", "U", "start"]
    for name, param in net.params().items():
        assert_array_equal(loaded.params()[name].value, param.value, strict=True)
        assert loaded.params()[name].trainable == param.trainable


def test_a_net_saved_flipped_flips_back_with_the_same_state_names():
    net = Cell()
    a, b = us.unroll1(net), us.unroll1(us.flip(reloaded(us.flip(net), X)))
    for x in X.swapaxes(0, 1):
        assert_array_equal(b(x), a(x))
    assert list(b.state) == list(a.state)


def test_a_loaded_net_composes_with_the_same_names_and_draws():
    def outer(cell):
        return us.Chain(lambda x: us.dropout(x, 0.5), cell, lambda h: us.dropout(h, 0.5)[:3], cell)

    net = Cell()
    a, b = (us.unroll(outer(cell), stateful=True) for cell in (net, reloaded(net, X)))
    assert_array_equal(b(X, training=True, seed=1), a(X, training=True, seed=1))
    assert list(b.params()) == list(a.params())
    assert {"1.h", "1.h_1"} <= set(a.state) & set(b.state)


def test_a_loaded_layer_keeps_a_per_sequence_value_per_sequence():
    W = us.Param(np.eye(3))
    head = reloaded(us.net(lambda x: x @ W), X)
    assert_array_equal(us.unroll(us.Chain(us.last, head))(X), X[:, -1])


def test_saving_again_gives_the_same_bytes():
    data = to_bytes(reloaded(Cell(), X))
    assert to_bytes(from_bytes(data)) == data


def test_a_copy_of_a_loaded_net_has_weights_of_its_own():
    loaded = reloaded(Cell(), X)
    twin = copy.deepcopy(loaded)
    twin.params()["W"].value = np.zeros((3, 4))
    assert_array_equal(us.unroll(loaded)(X), us.unroll(Cell())(X))
    assert not np.allclose(us.unroll(twin)(X), us.unroll(loaded)(X))


class Pair(NamedTuple):
    count: object
    total: object


def test_argument_names_nesting_and_per_sequence_survive():
    def equations(parts, z, *rest):
        return {"pair": Pair(us.step(), us.time_sum(parts["a"]) + z), 3: [rest[0] * parts["b"][0]]}

    net = us.net(equations, per_sequence=("z",))
    args = ({"a": X, "b": (X[..., 0], None)}, X[:, 0], X > 0)
    y = us.unroll(reloaded(net, *args))(*args)
    assert_array_equal(y["pair"].count, [range(6)] * 2)
    assert_allclose(y["pair"].total, X.sum(1) + X[:, 0], atol=1e-6)
    assert_array_equal(y[3][0], (X > 0) * X[..., :1])
    named = reloaded(us.net(lambda a, b=None: a if b is None else a - b), X, 2 * X)
    assert_array_equal(us.unroll(named)(b=X, a=3 * X), 3 * X - X)


def test_a_custom_gradient_survives():
    spike = us.custom_gradient(lambda v: (v > 0, lambda dy: dy / (1 + abs(v)) ** 2))
    model = us.unroll(reloaded(us.net(spike), X))
    assert_allclose(model.backward(np.ones_like(X), X)[0], 1 / (1 + abs(X)) ** 2, rtol=1e-6)


def test_every_shape_that_ran_is_saved_and_others_are_refused():
    model = us.unroll(us.net(lambda x: x - x[t - 1]))
    model(X), model(X[..., 0])
    loaded = us.unroll(reloaded(model))
    assert_array_equal(loaded(X), model(X))
    assert_array_equal(loaded(X[..., 0].astype(int)), model(X[..., 0].astype(int)))
    with pytest.raises(us.ShapeError, match=r"(?s)saved for.*x: float\[3\].*given \(float\[2\]"):
        loaded(X[..., :2])


def test_a_net_that_reads_no_other_step_takes_examples_with_or_without_time():
    W = us.Param(np.ones((3, 2)))
    for example in (X, X[0]):
        assert_allclose(reloaded(us.net(lambda x: x @ W), example)(X[1]), X[1] @ W.value)
    assert_array_equal(reloaded(us.net(lambda x: -x), X[0])(X[1]), -X[1])


def test_a_net_that_never_ran_asks_for_examples(path):
    with pytest.raises(us.ArgumentError, match="example inputs"):
        us.save(Cell(), path)
    assert not path.exists()


def test_another_process_needs_neither_the_source_nor_tensorflow(path):
    table = us.Param([[1.0], [2.0]])
    us.save(us.net(lambda token: table[token] + table[token[t - 1]]), path, [[0]])
    done = python(
        "import sys; sys.modules['tensorflow'] = sys.modules['keras'] = None\n"
        "import unspool as us\n"
        "model = us.unroll(us.load(sys.argv[1]))\n"
        "print(model([[1, 1, 0]]).ravel().tolist())\n"
        "model([[2]])",
        path,
    )
    assert done.stdout == "[3.0, 4.0, 3.0]\n"
    assert "index 2 is out of range" in done.stderr
    assert '"test_save.py"' in done.stderr and "table[token]" in done.stderr


def test_weights_load_by_name_from_either_kind_of_file(path):
    source = Cell(seed=7)
    for save in (us.save_weights, lambda net, to: us.save(net, to, X)):
        save(source, path)
        model = us.unroll(Cell())
        model(X)
        us.load_weights(model, path)
        assert_array_equal(model(X), us.unroll(source)(X))


def test_a_mismatch_lists_names_and_shapes_and_changes_nothing(path):
    other = Cell(seed=7)
    other.start, other.extra = us.Param(np.zeros(5)), us.Param(1.0)
    us.save_weights(other, path)
    net = Cell()
    net.gain = us.Param([1.0])
    with pytest.raises(us.ShapeError) as caught:
        us.load_weights(net, path)
    assert "start: (4,) in the net, (5,) in the file" in str(caught.value)
    assert "gain: (1,) in the net, absent in the file" in str(caught.value)
    assert "extra: absent in the net, () in the file" in str(caught.value)
    assert_array_equal(net.W.value, Cell().W.value)


def test_a_stream_goes_on_from_a_saved_state(path):
    first, second = us.unroll(Cell(), stateful=True), us.unroll1(Cell())
    first(X[:, :5])
    us.save_state(first, path)
    us.load_state(second, path)
    assert_array_equal(second(X[:, 5]), us.unroll(Cell())(X)[:, 5])
    us.save_state(us.unroll1(Cell()), path)
    us.load_state(second, path)
    assert second.state is None


def test_a_state_of_another_net_is_refused(path):
    wide = us.unroll1(Cell(5))
    wide(X[:, 0])
    us.save_state(wide, path)
    stream = us.unroll1(reloaded(Cell(), X))
    with pytest.raises(us.ShapeError, match=r"state\['h'\]"):
        us.load_state(stream, path)
    assert stream.state is None
    with pytest.raises(us.FormatError, match=r"Use us\.load_state"):
        us.load(path)
    with pytest.raises(us.ArgumentError, match="carries no state"):
        us.save_state(us.unroll(Cell()), path)


def test_bad_paths_are_our_errors(tmp_path):
    with pytest.raises(us.FileError, match="No such file"):
        us.load(tmp_path / "absent")
    for call in (us.load, lambda folder: us.save(Cell(), folder, X)):
        with pytest.raises(us.FileError, match="not a file"):
            call(tmp_path)
    with pytest.raises(us.KindError, match="expected a path"):
        us.save("net.unspool", Cell())


def test_a_save_follows_a_link_and_keeps_permissions(path, tmp_path):
    path.touch(0o600)
    (link := tmp_path / "link").symlink_to(path)
    us.save(Cell(), link, X)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert list(us.load(path).params()) == ["W", "U", "start"]


def test_a_full_disk_leaves_the_old_file_whole(path):
    us.save(Cell(), path, X)
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before), limits[1]))
    try:
        with pytest.raises(us.FileError, match="cannot write"):
            us.save(Cell(100), path, X)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


def test_a_kill_in_the_middle_of_a_write_leaves_the_old_file_whole(path):
    us.save_weights(Cell(), path)
    before = path.read_bytes()
    done = python(
        "import resource, signal, sys, numpy, unspool as us\n"
        "W, save = us.Param(numpy.ones(100_000)), us.save_weights\n"
        "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))\n"
        "save(us.net(lambda x: x * W), sys.argv[1])",
        path,
    )
    assert done.returncode == -signal.SIGXFSZ
    assert path.read_bytes() == before
