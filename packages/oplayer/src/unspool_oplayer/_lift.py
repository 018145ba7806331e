"""Any TensorFlow function as a Keras layer."""

import functools
import operator
from collections.abc import Callable
from typing import Any, Self

import keras
import tensorflow as tf

from unspool_ir import ArgumentError, FormatError, KindError
from unspool_oplayer import _private
from unspool_oplayer._allowed import OPT_IN, PURE_MEMBERS, is_pure_function
from unspool_oplayer._traced import TracedLayer, layer_name
from unspool_oplayer._values import Slot, decode, encode, leaves, map_leaves, snapshot


def lift(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a TensorFlow function accept symbolic Keras tensors.

    A call with a `KerasTensor` anywhere among its arguments adds one layer to the model, which
    holds the other arguments. Any other call goes straight to `function`.

    The layer can be saved if `function` is a public TensorFlow function, or a named function of
    yours that you register with Keras or pass in `custom_objects` when you load.

    Args:
        function: Takes tensors, and returns a tensor or a nest of them. It has no variables.

    Example:
        >>> x = keras.Input((4, 6))
        >>> lift(tf.reshape)(x, [lift(tf.shape)(x)[0], -1, 3]).shape
        (None, None, 3)
    """
    if not callable(function):
        raise KindError(
            f"`lift` takes a function, not {type(function).__name__}. "
            "For an op's name, use `OpLayer`."
        )

    @functools.wraps(function, updated=())
    def lifted(*args: Any, **kwargs: Any) -> Any:
        if not any(isinstance(leaf, keras.KerasTensor) for leaf in leaves([args, kwargs])):
            return function(*args, **kwargs)
        name = layer_name(None, getattr(function, "__name__", "function").strip("<>_"))
        return apply_as_layer(function, args, kwargs, name)

    return lifted


def apply_as_layer(function: Callable[..., Any], args: Any, kwargs: Any, name: str) -> Any:
    """Calls a new layer, whose inputs are the Keras tensors among the arguments."""
    inputs: list[Any] = []

    def hold(leaf: Any) -> Any:
        if isinstance(leaf, keras.Variable | tf.Variable):
            raise KindError(
                "A lifted function cannot take a variable, because the model would neither train "
                "nor save it. Write a layer that owns it, or pass its value as an array."
            )
        if not isinstance(leaf, keras.KerasTensor):
            return snapshot(leaf)
        inputs.append(leaf)
        return Slot(len(inputs) - 1)

    call = _Call(function, *map_leaves(hold, [list(args), kwargs]))
    return FunctionLayer(call, name=name)(inputs[0] if len(inputs) == 1 else inputs)


class Member:
    """Reads a property, or calls a method, of a ragged or sparse tensor or of their class."""

    def __init__(self, name: str) -> None:
        if name not in PURE_MEMBERS:
            raise FormatError(f"{name!r} is no known method of a ragged or sparse tensor.")
        self.name = name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.name.startswith("from_"):
            return getattr(tf.RaggedTensor, self.name)(*args, **kwargs)
        member = getattr(args[0], self.name)
        return member(*args[1:], **kwargs) if callable(member) else member


def tensorflow_function(name: str, *, safe_mode: bool) -> Any:
    """The function `tf.<name>` that a file asks for."""
    function = _private.function_named(name)
    if function is None:
        raise FormatError(f"TensorFlow {tf.__version__} has no function tf.{name}.")
    if safe_mode and not is_pure_function(name):
        raise FormatError(f"The function tf.{name} is not on the list of pure functions. {OPT_IN}")
    return function


class _Call:
    """A function and its arguments, in an object that Keras does not look into for weights."""

    def __init__(self, function: Callable[..., Any], args: list[Any], kwargs: Any) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs

    def __call__(self, inputs: list[Any]) -> Any:
        args, kwargs = map_leaves(
            lambda leaf: inputs[leaf.index] if isinstance(leaf, Slot) else leaf,
            [self.args, self.kwargs],
        )
        return tf.nest.map_structure(_as_tensor, self.function(*args, **kwargs))


def _as_tensor(result: Any) -> Any:
    if result is None:
        raise KindError("A lifted function must return tensors, but this one returned None.")
    composite = isinstance(result, tf.RaggedTensor | tf.SparseTensor)
    return result if composite else tf.convert_to_tensor(result)


class FunctionLayer(TracedLayer):
    """One call of a lifted function."""

    def __init__(self, call: _Call, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._held = call

    def call(self, inputs: Any) -> Any:
        return self._held(keras.tree.flatten(inputs))

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "trainable": self.trainable,
            "function": _encode_function(self._held.function),
            "args": encode(self._held.args),
            "kwargs": encode(self._held.kwargs),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        function = _decode_function(config["function"])
        call = _Call(function, decode(config["args"]), decode(config["kwargs"]))
        return cls(call, name=config["name"], trainable=config["trainable"])


keras.saving.register_keras_serializable("unspool")(FunctionLayer)


def _encode_function(function: Any) -> dict[str, str]:
    if isinstance(function, Member):
        return {"member": function.name}
    if function is operator.getitem:
        return {"operator": "getitem"}
    if name := _private.name_of_function(function):
        return {"tf": name}
    if not getattr(function, "__name__", "").isidentifier():
        raise ArgumentError(
            f"The lifted function {function!r} cannot be saved, because it has no name. Define it "
            "with `def` and decorate it with @keras.saving.register_keras_serializable()."
        )
    return {"custom": keras.saving.get_registered_name(function)}


def _decode_function(data: Any) -> Any:
    match data:
        case {"tf": str(name)}:
            return tensorflow_function(name, safe_mode=not _private.unsafe_loading_allowed())
        case {"member": str(name)}:
            return Member(name)
        case {"operator": "getitem"}:
            return operator.getitem
        case {"custom": str(name)}:
            return custom_function(name)
    raise FormatError(f"A saved function is damaged: {str(data)[:80]}")


def custom_function(name: str) -> Any:
    """The caller's function of this name. A class will not do: the file chooses the arguments."""
    function = keras.saving.get_registered_object(name)
    if not callable(function) or isinstance(function, type):
        raise FormatError(
            f"The function {name!r} is not known. Pass it as custom_objects={{{name!r}: ...}}."
        )
    return function
