"""How an `OpLayer` is made, named, refused and saved. Its values are in the conformance suite."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import json_format

from unspool_ir import ArgumentError, FormatError, KindError, ShapeError
from unspool_oplayer import OpLayer, _allowed, _private, is_pure_op

X = np.float32([[1, 2, 3], [4, 5, 6]])


def test_every_form_of_node_def():
    with tf.Graph().as_default():
        proto = tf.cumsum(tf.compat.v1.placeholder("float32"), 1, reverse=True).op.node_def
    for form in (proto, proto.SerializeToString(), json_format.MessageToDict(proto)):
        layer = OpLayer(form, "sum", {1: np.int32(1)})
        assert (layer.name, layer.op_type) == ("tf_op_layer_sum", "Cumsum")
        np.testing.assert_array_equal(layer(X), [[6, 5, 3], [15, 11, 6]])
    forwards = OpLayer(proto, constants={1: 1}, attrs={"reverse": False})
    np.testing.assert_array_equal(forwards(X), X.cumsum(1))
    assert proto.attr["reverse"].b


def test_it_is_born_built_with_a_name_of_its_own():
    first, second = OpLayer("Tanh"), OpLayer("Tanh", trainable=False, dtype="float64")
    assert first.built and not first.weights
    assert first.name.startswith("tf_op_layer_Tanh") and first.name != second.name
    assert (second.trainable, second.dtype) == (False, "float64")
    assert OpLayer.from_config(second.get_config()).get_config() == second.get_config()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int64"])
def test_it_never_casts(dtype):
    keras.mixed_precision.set_global_policy("mixed_float16")
    try:
        layer = OpLayer("Sub", constants={0: 2})
        assert layer(keras.Input((3,), dtype=dtype)).dtype == dtype
        y = layer(X.astype(dtype))
    finally:
        keras.mixed_precision.set_global_policy("float32")
    assert y.dtype == dtype
    np.testing.assert_array_equal(y, 2 - X)


def test_eager_calls_share_one_trace(monkeypatch):
    emitted, emit = [], _private.emit
    monkeypatch.setattr(_private, "emit", lambda *args: emitted.append(args) or emit(*args))
    layer = OpLayer("Neg")
    for rows in range(1, 9):
        np.testing.assert_array_equal(layer(np.ones((rows, 2))), -np.ones((rows, 2)))
    assert len(emitted) == 1


def test_constants_are_copied_and_spliced_in_position_order():
    row = np.float32([[7, 8, 9]])
    layer = OpLayer("ConcatV2", constants={4: 0, 2: -row, 0: row})
    expected = np.concatenate([row, X, -row, 2 * X])
    row[:] = 0
    np.testing.assert_array_equal(layer([X, 2 * X]), expected)


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: OpLayer("tanh"), ArgumentError, "Did you mean 'Tanh'"),
        (lambda: OpLayer(tf.tanh), KindError, "use `lift`"),
        (lambda: OpLayer(b"\xff\xff"), ArgumentError, "NodeDef is damaged"),
        (lambda: OpLayer({"opp": "Tanh"}), ArgumentError, "NodeDef is damaged"),
        (lambda: OpLayer("Abort"), ArgumentError, "no output"),
        (lambda: OpLayer("Tanh", attrs={"axis": 1}), ArgumentError, "no attribute 'axis'"),
        (lambda: OpLayer("LeakyRelu", attrs={"alpha": "a"}), KindError, "'alpha'.*float"),
        (lambda: OpLayer("Split"), ArgumentError, "needs the attribute 'num_split'"),
        (lambda: OpLayer("Split", attrs={"num_split": 10**9}), ArgumentError, "from 1 to"),
        (lambda: OpLayer("Sub", constants={-1: 1}), ArgumentError, "counted from 0"),
        (lambda: OpLayer("Sub", constants={0: tf.Variable(1.0)}), KindError, "Constant 0"),
        (lambda: OpLayer("Sub", constants={2: 1})(X), ArgumentError, "no position 2"),
        (lambda: OpLayer("Sub")(X), ArgumentError, r"takes 2 inputs \(x, y\), but got 1"),
        (lambda: OpLayer("Sub")([X, X.astype(int)]), KindError, "Sub cannot take"),
        (lambda: OpLayer("Sub", constants={0: 0.5})(X.astype(int)), KindError, "0.5"),
        (lambda: OpLayer("MatMul")([X, X]), ArgumentError, r"MatMul cannot take.*\(2, 3\)"),
        (lambda: OpLayer("Sub", constants={1: [1, 2]})(keras.Input((3,))), ShapeError, "3 and 2"),
    ],
)
def test_mistakes_are_named(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()


def test_constants_of_any_kind_survive_saving(tmp_path):
    x = keras.Input((3,), dtype="float64")
    awkward = np.array([np.inf, np.nan, 1 / 3])
    empty = OpLayer("ConcatV2", constants={0: np.zeros((0, 3)), 2: tf.constant(0)})
    keras.Model(x, empty(OpLayer("Mul", constants={1: awkward})(x))).save(tmp_path / "m.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "m.keras")(X), X * awkward)


def test_a_saved_impure_op_needs_opting_in(tmp_path):
    (tmp_path / "note").write_text("hello")
    name = keras.Input(batch_shape=(), dtype="string")
    layer = OpLayer("ReadFile")
    keras.Model(name, layer(name)).save(tmp_path / "m.keras")
    with pytest.raises((FormatError, TypeError), match="'ReadFile' is not on the list"):
        keras.saving.load_model(tmp_path / "m.keras")
    with pytest.raises(FormatError):
        OpLayer.from_config(layer.get_config())
    model = keras.saving.load_model(tmp_path / "m.keras", safe_mode=False)
    assert model(tf.constant(str(tmp_path / "note"))) == b"hello"


def test_the_lists_hold_real_and_pure_things():
    for name in _allowed.PURE_OPS:
        definition = _private.op_def(name)
        assert definition is not None and not definition.is_stateful, name
        assert not any("func" in attr.type for attr in definition.attr), name
        for arg in (*definition.input_arg, *definition.output_arg):
            assert not arg.is_ref and arg.type not in (tf.resource, tf.variant), name
    assert [name for name in _allowed.PURE_FUNCTIONS if not _private.function_named(name)] == []
    effects = "ReadFile PyFuncStateless Abort ImmutableConst DebugIdentity PartitionedCall"
    assert not any(map(is_pure_op, [*effects.split(), "RandomUniform", "erfinv", "", None, []]))
    assert is_pure_op("Erfinv")
