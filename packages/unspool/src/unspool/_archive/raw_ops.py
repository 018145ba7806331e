"""Raw TensorFlow ops in a file: the one thing whose loading needs TensorFlow."""

from typing import Any

from unspool_ir import FormatError
from unspool_ir.compiler import Foreign, Node


def write(node: Node) -> dict[str, Any]:
    raise FormatError(f"{node.attrs['function'].description} cannot be saved", node.source)


def read(value: Any) -> Foreign:
    raise FormatError("it holds a raw op")
