"""`Function` gives what Keras 2's `GraphExecutionFunction` gives.

Each scenario yields a function, then the values of each call to make.
"""

import numpy as np
import pytest
import tensorflow as tf

from unspool_session import Function

v1 = tf.compat.v1


def nested_structures(make, rng):
    a, b = v1.placeholder(tf.float32, [None, 3]), v1.placeholder(tf.int32, [])
    weight = tf.Variable(rng.normal(size=(3, 2)), dtype=tf.float32)
    yield make({"b": b, "a": [a]}, {"y": (a @ weight, [b + 1]), "weight": weight})
    yield [{"a": [rng.normal(size=(rows, 3))], "b": 2.0} for rows in (1, 4, 0)]


def skipped_inputs(make, rng):
    x, scale = v1.placeholder(tf.float64, []), v1.placeholder_with_default(np.float64(3), [])
    yield make([x, scale], [x * scale])
    yield [[rng.normal(), None if rng.random() < 0.5 else k] for k in range(8)]


def tensors_as_values(make, rng):
    x = v1.placeholder(tf.float32, [])
    yield make([x], [x * 2])
    yield [[tf.constant(4)], [rng.normal()], [tf.constant(5.0)]]


def sparse_and_ragged(make, rng):
    sparse = v1.sparse_placeholder(tf.float32)
    ragged = tf.RaggedTensor.from_row_lengths(tf.tile(sparse.values, [3]), [2, 0, 1])
    yield make([sparse], [tf.sparse.transpose(sparse), {"ragged": ragged + 1}])
    sparse_value = v1.SparseTensorValue(np.array([[0, 1]]), rng.normal(size=1), np.array([2, 2]))
    yield [[sparse_value]]


def gradient_descent(make, rng):
    x, weight = v1.placeholder(tf.float32, [3]), tf.Variable(tf.ones(3))
    steps = tf.Variable(0)
    loss = tf.reduce_sum((weight * x - 1) ** 2)
    new_weight = weight - 0.1 * tf.gradients(loss, weight)[0]
    yield make([x], [loss], updates=[(weight, new_weight), steps.assign_add(1)])
    yield [[rng.normal(size=3)] for _ in range(5)]


def changing_feed_dict(make, rng):
    x, y = v1.placeholder(tf.float32, []), v1.placeholder(tf.float32, [])
    extra = {}
    yield make([x], [x - y], feed_dict=extra)
    yield (extra.update({y: rng.normal()}) or [k] for k in range(3))


def fetches_and_callbacks(make, rng):
    x, total, last = v1.placeholder(tf.float32, []), tf.Variable(0.0), tf.Variable(0.0)
    function = make([x], [-x], fetches=total.assign_add(x))
    function.fetches.append(square := x * x)
    function.fetch_callbacks[square] = last.load
    yield function
    yield [[rng.normal()] for _ in range(3)]


SCENARIOS = [
    nested_structures,
    skipped_inputs,
    tensors_as_values,
    sparse_and_ragged,
    gradient_descent,
    changing_feed_dict,
    fetches_and_callbacks,
]


@pytest.fixture(scope="module")
def keras_function():
    backend = pytest.importorskip("tf_keras.src.backend", reason="tf-keras is not installed")
    return backend.GraphExecutionFunction


def observe(scenario, make):
    """The results of a scenario's calls, and its variables after each."""
    with tf.Graph().as_default(), v1.Session() as session:
        function, calls = scenario(make, np.random.default_rng(0))
        session.run(v1.global_variables_initializer())
        return [(function(values), session.run(v1.global_variables())) for values in calls]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_results_and_variables_agree(scenario, keras_function):
    actual, expected = observe(scenario, Function), observe(scenario, keras_function)
    tf.nest.assert_same_structure(actual, expected)
    for ours, theirs in zip(tf.nest.flatten(actual), tf.nest.flatten(expected)):
        assert type(ours) is type(theirs)
        if isinstance(ours, v1.ragged.RaggedTensorValue):
            assert ours.to_list() == theirs.to_list()
            continue
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_traces_name_the_same_op(keras_function):
    for make in Function, keras_function:
        with tf.Graph().as_default(), v1.Session():
            x, metadata = v1.placeholder(tf.float32, []), v1.RunMetadata()
            options = v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE)
            make([x], [tf.sin(x, name="wave")], options=options, run_metadata=metadata)([1.0])
        assert "wave" in [node.node_name for node in metadata.step_stats.dev_stats[0].node_stats]


@pytest.mark.parametrize(
    ("keywords", "error"), [({"updates": "all"}, TypeError), ({"feeds": {}}, ValueError)]
)
def test_the_same_arguments_are_refused(keras_function, keywords, error):
    for make in Function, keras_function:
        with tf.Graph().as_default(), pytest.raises(error):
            make([], [tf.constant(1)], **keywords)
