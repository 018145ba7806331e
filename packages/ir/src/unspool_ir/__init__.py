"""Sequence models as equations: the graph, its gradient and a NumPy reference."""

from unspool_ir._errors import (
    ArgumentError,
    BackendError,
    EquationError,
    Error,
    FallbackWarning,
    FileError,
    FormatError,
    KindError,
    NotFiniteError,
    RangeError,
    ShapeError,
)

__all__ = [
    "ArgumentError",
    "BackendError",
    "EquationError",
    "Error",
    "FallbackWarning",
    "FileError",
    "FormatError",
    "KindError",
    "NotFiniteError",
    "RangeError",
    "ShapeError",
]
