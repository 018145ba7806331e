"""`us.keras.Layer` gives the catalogue's values and gradients, with a Keras mask."""

import numpy as np
import pytest

import unspool as us
from conformance.catalogue import GROUPS
from conformance.catalogue.packing import DRAWS, MASK, Packed, Variant
from conformance.compare import TOLERANCE, assert_same, taken_gradients

# The layer adds nothing to an op, so a few groups do: between them, every rate of input and output.
_QUICK = [name for name, group in GROUPS.items() if group.per_sequence or name == "layers"]


def _groups():
    for name in GROUPS:
        slow_on = ("graph", "xla") if name in _QUICK else ("graph", "xla", "native")
        yield pytest.param(name, marks=pytest.mark.thorough("reference", *slow_on))


@pytest.mark.parametrize("group", list(_groups()))
def test_values_and_gradients(on, group, monkeypatch):
    if on.name not in ("graph", "xla", "native"):
        pytest.skip("the layer runs only on the back ends of us.tf")
    import keras
    import tensorflow as tf

    monkeypatch.setattr(keras.random, "randint", lambda *_, **__: tf.constant(DRAWS["seed"]))
    net = Packed(group, Variant("float64", gaps=True))
    net.reset = None  # Keras has no resets.
    expected = {case.name: net.expected(case) for case in net.group.cases}
    rng = np.random.default_rng(1)
    dy = {k: rng.normal(size=y.shape) if y.dtype.kind == "f" else None for k, y in expected.items()}

    layer = us.keras.Layer(net, backend=on.name)
    xs = keras.tree.map_structure(tf.constant, net.inputs())
    floats = {key: x for part in xs for key, x in part.items() if x.dtype.is_floating}
    with tf.GradientTape() as tape:
        tape.watch(floats)
        results = layer(list(xs), mask=MASK, training=True)
        loss = sum(tf.reduce_sum(results[key] * dy[key]) for key in dy if dy[key] is not None)
    assert_same(results, expected, TOLERANCE["float64"])

    variables = dict(zip(net.params().values(), layer.weights, strict=True))
    weights = {key: variables[param] for key, param in net.weights.items()}
    gradients = tape.gradient(loss, floats | weights, unconnected_gradients="zero")
    assert not any(grad.any() for grad in taken_gradients(net.weights).values())
    assert_same(gradients, net.gradients(us.unroll(net), dy), 3 * TOLERANCE["float64"])
