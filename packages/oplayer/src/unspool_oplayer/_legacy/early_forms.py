"""Rewrites the descriptions of early Keras 2 and TensorFlow 1 in the form of the last Keras 2."""

from typing import Any

from unspool_oplayer._legacy.context import custom_object

_MERGE_MODES = {"ave": "Average", "max": "Maximum", "mul": "Multiply", "sum": "Add"}


def modernized(spec: dict[str, Any], position: int | None = None) -> dict[str, Any]:
    """`position` is that of the layer among those of its model."""
    kind, config = spec["class_name"], spec["config"]
    if kind != "Sequential" and custom_object(kind) is not None:
        return spec
    if isinstance(config, list):  # A Sequential model, before Keras 2.2.3.
        # Not Keras's own kind of name, which might be that of another model's weights.
        made_up = "model" if position is None else f"unnamed_sequential_{position}"
        config = {"name": spec.get("name", made_up), "layers": config}
    config = {key: _plain(value) for key, value in config.items()}
    if isinstance(config.get("layers"), list):
        config["layers"] = [modernized(layer, at) for at, layer in enumerate(config["layers"])]
    if isinstance(config.get("layer"), dict):
        config["layer"] = modernized(config["layer"], 0)
    if "input_dtype" in config:
        config["dtype"] = config.pop("input_dtype")
    if kind == "Merge":
        kind, config = _merge(config)
    if kind == "TensorFlowOpLayer" and isinstance(config["node_def"], str):
        config["node_def"] = config["node_def"].encode()  # The proto's bytes, as text.
    return {**spec, "class_name": kind, "config": config}


def _plain(value: Any) -> Any:
    """An array, such as the `max_value` of `ReLU`, was written with its type."""
    is_array = isinstance(value, dict) and value.get("type") == "ndarray"
    return value["value"] if is_array else value


def _merge(config: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Keras 2.0 and 2.1 still had the one layer for all the ways to merge."""
    name = {"name": config["name"]}
    match config["mode"]:
        case "concat":
            return "Concatenate", {**name, "axis": config["concat_axis"]}
        case "dot":
            return "Dot", {**name, "axes": config["dot_axes"]}
        case str(mode) if mode in _MERGE_MODES:
            return _MERGE_MODES[mode], name
    return "Merge", config
