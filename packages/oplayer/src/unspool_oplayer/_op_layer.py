"""A raw TensorFlow op as a Keras layer."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import keras
from google.protobuf import json_format

from unspool_ir import FormatError
from unspool_oplayer import _private
from unspool_oplayer._allowed import OPT_IN, is_pure_op
from unspool_oplayer._raw_op import RawOp
from unspool_oplayer._traced import TracedLayer, layer_name
from unspool_oplayer._values import decode, encode, snapshot


class OpLayer(TracedLayer):
    """One raw TensorFlow op as a layer.

    Call it on a tensor or a list of tensors. It returns a tensor, or a list if the op has several
    outputs. It never casts its inputs: their dtypes decide the op's, and those of the constants.

    Args:
        node_def: An op's name in `tf.raw_ops`, or a `NodeDef` as a proto, bytes or a dict.
        name: The layer is named `tf_op_layer_<name>`. By default the name is made from the op's.
        constants: Arrays by their position among the op's inputs, where each item of a list
            input counts as one. The call's inputs fill the other positions in order.
        trainable: As for any layer. There are no weights.
        dtype: As for any layer. It has no effect on the op.
        attrs: The op's attributes, which override those of a `NodeDef`.

    Example:
        >>> x = keras.Input((5, 3))
        >>> OpLayer("Cumsum", constants={1: 1}, attrs={"reverse": True})(x).shape
        (None, 5, 3)
    """

    def __init__(
        self,
        node_def: Any,
        name: str | None = None,
        constants: Mapping[int, Any] | None = None,
        trainable: bool = True,
        dtype: Any = None,
        *,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        op = RawOp(node_def, attrs or {}, {} if constants is None else constants)
        super().__init__(name=layer_name(name, op.node_def.op), trainable=trainable, dtype=dtype)
        self._op = op

    @property
    def op_type(self) -> str:
        """The op's name, such as `"Cumsum"`."""
        return str(self._op.node_def.op)

    @property
    def node_def(self) -> Any:
        """A copy of the `NodeDef`, with `attrs` filled in."""
        return copy.deepcopy(self._op.node_def)

    @property
    def constants(self) -> dict[int, Any]:
        """A copy of the constant inputs, by position."""
        return dict(snapshot(self._op.constants))

    def call(self, inputs: Any) -> Any:
        outputs = self._op(keras.tree.flatten(inputs))
        return outputs[0] if len(outputs) == 1 else outputs

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "trainable": self.trainable,
            "dtype": self.dtype_policy.name,
            "node_def": json_format.MessageToDict(self._op.node_def),
            "constants": {str(at): encode(value) for at, value in self._op.constants.items()},
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        constants = {at: decode(value) for at, value in config.get("constants", {}).items()}
        layer = cls(**{**config, "constants": constants})
        if not _private.unsafe_loading_allowed():
            require_pure(layer)
        return layer


keras.saving.register_keras_serializable("unspool")(OpLayer)


def require_pure(layer: OpLayer) -> None:
    if not is_pure_op(layer.op_type):
        raise FormatError(f"The op {layer.op_type!r} is not on the list of pure ops. {OPT_IN}")
