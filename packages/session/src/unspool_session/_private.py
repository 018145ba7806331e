"""Every use that this package makes of TensorFlow's private interface."""

from collections.abc import Sequence
from typing import Any

from tensorflow.core.protobuf import config_pb2
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.framework import auto_control_deps_utils, indexed_slices

_run_callable = pywrap_tf_session.TF_SessionRunCallable


class SessionCallable:
    """A run of a session, prepared for fixed feeds and fetches. Dropping it releases it.

    Args:
        session: The session that runs it.
        feeds: The tensors that each run gives arrays for.
        fetches: The tensors that each run returns.
        targets: Ops to run for their effects.
        connections: Pairs `(source, destination)`; the source's value replaces the destination's.
        options: A `RunOptions`, or `None`.
    """

    def __init__(
        self,
        session: Any,
        feeds: Sequence[Any],
        fetches: Sequence[Any],
        targets: Sequence[Any] = (),
        connections: Sequence[tuple[Any, Any]] = (),
        options: Any = None,
    ) -> None:
        wanted = config_pb2.CallableOptions(
            feed=[tensor.name for tensor in feeds],
            fetch=[tensor.name for tensor in fetches],
            target=[op.name for op in targets],
            run_options=options,
        )
        for source, destination in connections:
            wanted.tensor_connection.add(from_tensor=source.name, to_tensor=destination.name)
        self._callable = session._make_callable_from_options(wanted)
        self._session = session
        self._handle = self._callable._handle

    def run(self, arrays: Sequence[Any], run_metadata: Any = None) -> list[Any]:
        """Runs once. `arrays` must have the feeds' exact dtypes; their shapes are not checked."""
        results: list[Any]
        if run_metadata is None:
            results = _run_callable(self._session._session, self._handle, arrays, None)
        else:
            results = self._callable(*arrays, run_metadata=run_metadata)
        return results


def writes_a_resource(op: Any) -> bool:
    """Whether the op may change a variable, table or queue, itself or in a function it calls."""
    _, written = auto_control_deps_utils.get_read_write_resource_inputs(op)
    return bool(written) and bool(op.op_def.is_stateful)


def indexed_slices_value(values: Any, indices: Any, dense_shape: Any = None) -> Any:
    """The named tuple in which a session returns `tf.IndexedSlices`."""
    return indexed_slices.IndexedSlicesValue(values, indices, dense_shape)
