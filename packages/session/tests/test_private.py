"""TensorFlow's private interface still does what this package relies on."""

import numpy as np
import pytest
import tensorflow as tf

from unspool_session import _private

v1 = tf.compat.v1


def test_a_callable_feeds_connects_fetches_and_runs_targets():
    with tf.Graph().as_default(), v1.Session() as session:
        x, y = v1.placeholder(tf.float32, []), v1.placeholder(tf.float32, [])
        count = tf.Variable(0)
        session.run(count.initializer)
        prepared = _private.SessionCallable(
            session, [x], [x + y], [count.assign_add(1).op], [(tf.constant(10.0), y)]
        )
        assert prepared.run([np.array(1, np.float32)]) == [11]
        assert session.run(count) == 1


def test_a_callable_fills_run_metadata():
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [])
        options, metadata = v1.RunOptions(output_partition_graphs=True), v1.RunMetadata()
        prepared = _private.SessionCallable(session, [x], [-x], options=options)
        assert prepared.run([np.array(1, np.float32)], metadata) == [-1]
        assert metadata.partition_graphs


def test_a_dropped_callable_is_released_by_its_session():
    with tf.Graph().as_default(), v1.Session() as session:
        prepared = _private.SessionCallable(session, [], [tf.constant(1)])
        handle = prepared._handle
        assert _private._run_callable(session._session, handle, [], None) == [1]
        del prepared
        with pytest.raises(tf.errors.InvalidArgumentError, match="released"):
            _private._run_callable(session._session, handle, [], None)


def test_reads_are_told_from_writes_inside_functions_too():
    with tf.Graph().as_default() as graph:
        variable = tf.Variable([0.0])

        def writes(build):
            before = len(graph.get_operations())
            build()
            return any(map(_private.writes_a_resource, graph.get_operations()[before:]))

        assert writes(lambda: variable.assign_add([1.0]))
        assert writes(tf.function(lambda: variable.assign_add([1.0]), autograph=False))
        assert not writes(lambda: tf.gather(variable, 0) + variable)
        assert not writes(tf.function(lambda: variable + 1, autograph=False))


def test_indexed_slices_come_in_the_type_a_session_uses():
    with tf.Graph().as_default(), v1.Session() as session:
        expected = session.run(tf.IndexedSlices(tf.constant([1.0]), tf.constant([0])))
    assert type(_private.indexed_slices_value([1.0], [0])) is type(expected)
