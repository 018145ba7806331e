"""Ops that look across steps or rows. The reference spells out what they mean."""

from collections.abc import Callable
from typing import Any

from unspool_ir._errors import ArgumentError
from unspool_ir._graph import KINDS, Kind, Node, Rate, Shape
from unspool_ir._ops.checks import common_kind, common_shape, require
from unspool_ir._ops.structure import infer_scatter
from unspool_ir._registry import OPS, Op
from unspool_ir._signal import Signal, apply, cast, spread

MAX_LAG = 100_000


def _infer_offset(x: Node, fill: Node, by: int, slot: str = "") -> tuple[Shape, Kind]:
    if abs(by) > MAX_LAG:
        raise ArgumentError(f"an offset of {by:,} steps is beyond the limit of {MAX_LAG:,}")
    require(by and x.rate is Rate.STEP > fill.rate, "an offset moves a per-step value")
    require(common_shape(x.shape, fill.shape) == x.shape, f"{fill.shape} cannot fill {x.shape}")
    return x.shape, common_kind(x, fill, allowed=KINDS)


def _offset_gradient(dy: Signal, y: Signal, x: Signal, fill: Signal, by: int, **_: str) -> Any:
    """Only the fill's adjoint: that of `x` closes a cycle, so the gradient pass makes it."""
    return None, apply("where", apply("step", reverse=by > 0) < abs(by), dy, 0.0)


# `slot` names the entry of the state that holds the steps of earlier calls.
OPS["offset"] = Op(_infer_offset, None, _offset_gradient, Rate.STEP, keeps_zero=True)


def _over_time(name: str, gradient: Callable[..., Signal], takes: tuple[Kind, ...]) -> None:
    def infer(x: Node, slot: str = "") -> tuple[Shape, Kind]:
        require(x.rate is Rate.STEP, f"{name} takes a per-step value")
        return x.shape, common_kind(x, allowed=takes)

    OPS[name] = Op(infer, None, gradient, Rate.SEQUENCE, keeps_zero=True)


def _at_edge(reverse: bool) -> Callable[..., Signal]:
    return lambda dy, y, x, **_: apply("where", apply("step", reverse=reverse) == 0, dy, 0.0)


def _time_max_gradient(dy: Signal, y: Signal, x: Signal) -> Signal:
    return apply("where", x == y, dy / apply("time_sum", cast(x == y, "float")), 0.0)


_over_time("first", _at_edge(reverse=False), KINDS)
_over_time("last", _at_edge(reverse=True), KINDS)
_over_time("time_sum", lambda dy, y, x: spread(dy, Rate.STEP), ("int", "float"))
_over_time("time_max", _time_max_gradient, ("int", "float"))

# Sums over all steps that exist, or over all sequences if the arguments are per-sequence.
# They give losses and the gradients of weights, and nothing but shared values may read them.
OPS["total"] = Op(
    lambda x: (x.shape, "float"), None, lambda dy, y, x: dy, Rate.SHARED, keeps_zero=True
)
OPS["total_outer"] = Op(lambda x, dy: ((x.shape[-1], dy.shape[-1]), "float"), rate=Rate.SHARED)
OPS["total_scatter"] = Op(infer_scatter, rate=Rate.SHARED)
