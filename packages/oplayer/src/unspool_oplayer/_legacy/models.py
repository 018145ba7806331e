"""Rebuilds Functional and Sequential models from their old descriptions."""

import dataclasses
from typing import Any

import keras
import tensorflow as tf

from unspool_ir import FormatError
from unspool_oplayer._legacy import calls, layers
from unspool_oplayer._legacy.context import Context, Part, blaming, custom_object
from unspool_oplayer._legacy.objects import policy
from unspool_oplayer._lift import apply_as_layer
from unspool_oplayer._traced import scope_name
from unspool_oplayer._values import leaves, map_leaves


def build_model(spec: dict[str, Any], context: Context) -> Part:
    if not _is_model(spec):
        raise FormatError(
            f"The model is a {spec['class_name']!r}, whose layers the file does not describe. "
            "Only Functional and Sequential models can be rebuilt."
        )
    model = build(spec, context, "model")
    if not model.layer.built:
        raise FormatError(
            "The Sequential model has no input shape. Build it before you save it, or add "
            "batch_input_shape to its first layer."
        )
    return model


def build(spec: dict[str, Any], context: Context, name: str | None = None) -> Part:
    """The layer or model that `spec` describes. `name` is for one that has none."""
    identity = spec.get("shared_object_id")
    if identity in context.shared:
        return context.shared[identity]
    if not _is_model(spec):
        part = layers.build_layer(spec, context, build)
    elif _is_sequential(spec):
        part = _sequential(spec, context, name)
    else:
        part = _Graph(spec["config"], context).model()
    if identity is not None:
        context.shared[identity] = part
    return part


def _is_sequential(spec: dict[str, Any]) -> bool:
    return bool(spec["class_name"] == "Sequential")


def _is_model(spec: dict[str, Any]) -> bool:
    graph = "input_layers" in spec["config"] and custom_object(spec["class_name"]) is None
    return graph or _is_sequential(spec) or spec["class_name"] in ("Model", "Functional")


def _sequential_config(spec: dict[str, Any]) -> dict[str, Any]:
    """Before Keras 2.2.3 it was the bare list of layers."""
    config: dict[str, Any] | list[Any] = spec["config"]
    return {"layers": config} if isinstance(config, list) else config


def _sequential(spec: dict[str, Any], context: Context, name: str | None) -> Part:
    config = _sequential_config(spec)
    names = _Names(layer["config"]["name"] for layer in config["layers"])
    children: dict[str, Part] = {}
    chain = []
    for layer in config["layers"]:
        if layer["class_name"] == "InputLayer":
            continue
        if (old_name := layer["config"]["name"]) not in children:  # A layer may come twice.
            with blaming(layer):
                children[old_name] = build(names.renamed(layer, old_name), context)
        chain.append(children[old_name].layer)
    if source := _first_input(spec):
        chain.insert(0, _input(source, names.fresh(source.get("name", "input"))))
    name = config.get("name", name)
    return Part(keras.Sequential(chain, name=name and scope_name(name)), config, children)


def _first_input(spec: dict[str, Any]) -> dict[str, Any] | None:
    """The config of the input of a Sequential model, wherever its shape was noted."""
    config = _sequential_config(spec)
    first = config["layers"][0]
    if first["class_name"] == "InputLayer":
        return dict(first["config"])
    if shape := first["config"].get("batch_input_shape"):
        dtype = first["config"].get("dtype")
        return {"batch_input_shape": shape, "dtype": policy(dtype).rpartition("mixed_")[2]}
    if shape := config.get("build_input_shape") or spec.get("build_config", {}).get("input_shape"):
        return {"batch_input_shape": shape}
    if _is_sequential(first):
        return _first_input(first)
    inner = first["config"]["layers"] if _is_model(first) else []
    inputs = [layer["config"] for layer in inner if layer["class_name"] == "InputLayer"]
    return inputs[0] if len(inputs) == 1 else None


def _input(config: dict[str, Any], name: str) -> Any:
    kinds = {kind: True for kind in ("sparse", "ragged") if config.get(kind)}
    shape = tuple(config["batch_input_shape"])
    return keras.Input(
        batch_shape=shape, dtype=config.get("dtype") or "float32", name=name, **kinds
    )


class _Names:
    """Names that Keras 3 accepts, which has no `/` in them, and that stay distinct."""

    def __init__(self, old_names: Any) -> None:
        self._reserved = set(old_names)
        self._taken: set[str] = set()

    def fresh(self, old: str) -> str:
        name = scope_name(old)
        while name in self._taken or (name != old and name in self._reserved):
            name += "_"
        self._taken.add(name)
        return name

    def renamed(self, spec: dict[str, Any], old: str) -> dict[str, Any]:
        config = _sequential_config(spec)
        return {**spec, "config": {**config, "name": self.fresh(old)}}


@dataclasses.dataclass(frozen=True)
class _Output:
    """Output number `position` of call number `node` of a layer."""

    layer: str
    node: int
    position: int


class _Graph:
    """Makes the calls that a Functional model's outputs depend on, each after its inputs."""

    def __init__(self, config: dict[str, Any], context: Context) -> None:
        self._config, self._context = config, context
        self._specs = {layer["name"]: layer for layer in config["layers"]}
        self._names = _Names(self._specs)
        self._parts: dict[str, Part] = {}
        self._results: dict[tuple[str, int], list[Any]] = {}
        self._nodes = {
            name: [self._node(data) for data in spec["inbound_nodes"]]
            for name, spec in self._specs.items()
        }
        self._ends = self._parse([config["input_layers"], config["output_layers"]], {})
        # Whether a sub-model's own graph counts as its call 0 differs between versions.
        self._first_node: dict[str, int] = {}
        for used in _outputs_in([self._nodes, self._ends]):
            if _is_model(self._specs[used.layer]):
                self._first_node[used.layer] = min(used.node, self._first_node.get(used.layer, 1))

    def model(self) -> Part:
        for output in _outputs_in(self._ends):
            self._compute(self._key(output))
        inputs, outputs = (calls.unwrap_single(self._resolve(end)) for end in self._ends)
        outputs = self._connect_unused(outputs)
        for name, spec in self._specs.items():
            if spec["class_name"] in ("AddLoss", "AddMetric"):
                self._context.dropped.add(f"{spec['class_name']} {name!r}")
        model = keras.Model(inputs, outputs, name=scope_name(self._config.get("name", "model")))
        children = {name: self._parts[name] for name in self._specs if name in self._parts}
        return Part(model, self._config, children)

    def _connect_unused(self, outputs: Any) -> Any:
        """Keras 3 refuses an input that no output depends on, such as the labels of `add_loss`."""
        made = [self._nodes[layer][node] for layer, node in self._results if self._nodes[layer]]
        used = set(_outputs_in([made, self._ends[1]]))
        unused = [end for end in _outputs_in(self._ends[0]) if end not in used]
        if not unused:
            return outputs
        first, *rest = keras.tree.flatten(outputs)
        tied = [first, *self._resolve(unused)]
        first = apply_as_layer(tf.identity_n, [tied], {}, self._names.fresh("unused_inputs"))[0]
        return keras.tree.pack_sequence_as(outputs, [first, *rest])

    def _node(self, data: Any) -> tuple[Any, dict[str, Any]]:
        """The first argument of a call, and the others, which each of its tensors repeats."""
        kwargs: dict[str, Any] = {}
        return self._parse(data, kwargs), kwargs

    def _parse(self, data: Any, kwargs: dict[str, Any]) -> Any:
        match data:
            case [str(layer), int(node), value, *rest] if len(rest) <= 1:
                kwargs.update(self._parse_value(rest[0]) if rest else {})
                if layer == "_CONSTANT_VALUE":
                    return value
                if layer not in self._specs:
                    raise FormatError(f"The model is damaged: it has no layer {layer!r}.")
                return _Output(layer, node, value)
            case dict():
                return {key: self._parse(item, kwargs) for key, item in data.items()}
            case list():
                return [self._parse(item, kwargs) for item in data]
        raise FormatError(f"The model is damaged: {data!r} stands where a tensor should.")

    def _parse_value(self, data: Any) -> Any:
        match data:
            case [str(layer), int(node), int(position)] if layer in self._specs:
                return _Output(layer, node, position)
            case dict():
                return {key: self._parse_value(item) for key, item in data.items()}
            case list():
                return [self._parse_value(item) for item in data]
        return data

    def _key(self, output: _Output) -> tuple[str, int]:
        node = output.node - self._first_node.get(output.layer, 0)
        if not 0 <= node < max(1, len(self._nodes[output.layer])):
            raise FormatError(f"The model is damaged: {output.layer!r} has no call {output.node}.")
        return output.layer, node

    def _resolve(self, value: Any) -> Any:
        def tensor(leaf: Any) -> Any:
            if not isinstance(leaf, _Output):
                return leaf
            return self._results[self._key(leaf)][leaf.position]

        return map_leaves(tensor, value)

    def _compute(self, goal: tuple[str, int]) -> None:
        path = [goal]
        while path:
            name, node = path[-1]
            needs = map(self._key, _outputs_in(self._nodes[name][node : node + 1]))
            missing = next((key for key in needs if key not in self._results), None)
            if missing in path:
                raise FormatError(f"The model is damaged: {name!r} depends on its own output.")
            if missing:
                path.append(missing)
            elif path.pop() not in self._results:
                with blaming(self._specs[name]):
                    self._results[name, node] = keras.tree.flatten(self._call(name, node))

    def _call(self, name: str, node: int) -> Any:
        spec, context = self._specs[name], self._context
        if spec["class_name"] == "InputLayer":
            return _input(spec["config"], self._names.fresh(name))
        first, kwargs = self._resolve(self._nodes[name][node])
        if spec["class_name"] in calls.FUNCTION_LAYERS:
            return calls.call_function(spec, first, kwargs, self._names.fresh(name), context)
        if name not in self._parts:
            self._parts[name] = build(self._names.renamed(spec, name), context)
        return calls.call_layer(self._parts[name], first, kwargs, context)


def _outputs_in(value: Any) -> list[_Output]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, _Output)]
