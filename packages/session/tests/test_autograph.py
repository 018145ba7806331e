"""A `tf.function` around a model does not let AutoGraph rewrite its equations."""

import inspect

import numpy as np
import tensorflow as tf

import unspool_ir as ir
import unspool_session as session


def test_equations_run_as_they_were_written():
    files = []

    def doubled(x):
        files.append(inspect.currentframe().f_code.co_filename)
        return 2 * x

    model = session.tf(ir.net(doubled), backend="graph")
    np.testing.assert_array_equal(tf.function(lambda x: model(x))(tf.ones((1, 2))), [[2, 2]])
    assert set(files) == {__file__}
