"""A `Param` whose value lives in a TensorFlow variable, which anyone may update."""

import contextlib
import threading
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

import numpy as np
import tensorflow as tf

from unspool_ir import Param
from unspool_ir.compiler import Array, link_variable, linked_variable
from unspool_session._private import eagerly

_LOCK = threading.Lock()
_STAND_INS: ContextVar[Mapping[Param, Any] | None] = ContextVar("unspool_weights", default=None)


class _Home:
    def __init__(self, variable: Any) -> None:
        self.variable = variable
        self._view: Array | None = None

    def read(self) -> Array:
        # While the view holds the buffer, an update makes a new one, so the view never changes.
        with tf.init_scope(), eagerly():
            tensor = tf.convert_to_tensor(self.variable.read_value())
        view = np.asarray(memoryview(tensor) if "CPU" in tensor.backing_device else tensor.numpy())
        view.flags.writeable = False
        if self._view is None or self._view.ctypes.data != view.ctypes.data:
            self._view = view
        return self._view

    def write(self, value: Array) -> None:
        with tf.init_scope(), eagerly():
            self.variable.assign(value)


def variable_of(param: Param) -> Any:
    """The variable that holds `param` from now on."""
    with _LOCK:
        if linked_variable(param) is None:
            with tf.init_scope(), eagerly():
                link_variable(param, _Home(tf.Variable(param.value)))
    home = linked_variable(param)
    assert isinstance(home, _Home)
    return home.variable


def adopt_variable(param: Param, variable: Any) -> None:
    """Makes an existing `tf.Variable`, with the value it has, the home of `param`."""
    link_variable(param, _Home(variable))


@contextlib.contextmanager
def standing_in(weights: Mapping[Param, Any]) -> Iterator[None]:
    """Makes the models that are called on tensors in the block read these for their weights."""
    token = _STAND_INS.set(weights)
    try:
        yield
    finally:
        _STAND_INS.reset(token)


def weight_of(param: Param) -> Any:
    """What stands for `param` in the current graph, to read it and to differentiate by it."""
    if (stand_in := (_STAND_INS.get() or {}).get(param)) is not None:
        return stand_in
    if tf.compat.v1.executing_eagerly_outside_functions():
        return variable_of(param)
    # A session cannot see an eager variable, so its graph asks for the value on each run.
    home = tf.compat.v1.get_default_graph()
    key = ("unspool_weight", id(param))
    if not home.get_collection(key):
        value = tf.numpy_function(lambda: param.value.copy(), [], param.dtype)
        value.set_shape(param.shape)
        home.add_to_collection(key, value)
    return home.get_collection(key)[0]
