"""Checks the arrays of a call, and puts them into the layout that back ends take."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from unspool_ir._arrays import as_array, kind_of
from unspool_ir._backend import Feed
from unspool_ir._errors import ArgumentError, KindError, ShapeError
from unspool_ir._graph import Array, Graph, Kind, Rate, Shape, Spec


def spec_of(shape: Sequence[int | None], dtype: Any, rate: Rate, timed: bool, name: str) -> Spec:
    """The type of the signal that an array of this shape feeds."""
    leading = 2 if timed and rate is Rate.STEP else 1
    features = tuple(shape[leading:])
    if len(shape) < leading or not all(features):
        layout = "(batch, time, ...)" if leading == 2 else "(batch, ...)"
        raise ShapeError(
            f"{name} must be {layout} with known, non-zero feature sizes, but has shape "
            f"{tuple(shape)}. For one example with no batch axis, use model.single"
        )
    return Spec(features, kind_of(dtype), rate)  # type: ignore[arg-type]


def agreed(sizes: Mapping[str, int], what: str, remedy: str) -> int | None:
    """The one size that all have, or None if there are none."""
    if len(set(sizes.values())) > 1:
        found = ", ".join(f"{name} has {size}" for name, size in sizes.items())
        raise ShapeError(f"the {what} differ: {found}. {remedy}")
    return next(iter(sizes.values()), None)


def converted(array: Array, graph: Graph, kind: Kind) -> Array:
    if array.dtype == np.uint64 and kind == "int" and (array >= 2**63).any():
        raise ArgumentError("an integer is too large for int64")
    return np.asarray(array, graph.numpy_dtype(kind), order="C")


def flags(value: Any, name: str, shape: Shape, timed: bool) -> Array:
    """A `mask` or `reset` as `(rows, steps)` booleans."""
    array = as_array(value, name)
    if not timed and array.shape == shape[:1]:
        array = array[:, None]
    if array.shape != shape:
        layout = f"(batch, time) = {shape}" if timed else f"(batch,) = {shape[:1]}"
        raise ShapeError(f"{name} must have shape {layout}, not {array.shape}")
    if array.dtype != bool and not ((array == 0) | (array == 1)).all():
        raise KindError(f"{name} must hold booleans, or only 0 and 1. To weight a loss use weight=")
    return np.asarray(array, bool, order="C")


def existing(lengths: Any, mask: Any, shape: Shape, timed: bool) -> Array | None:
    """Which steps exist, or None if all do."""
    exists = None if mask is None else flags(mask, "mask", shape, timed)
    if lengths is None:
        return exists
    counts = as_array(lengths, "lengths")
    if counts.shape != shape[:1]:
        raise ShapeError(f"lengths must have shape (batch,) = {shape[:1]}, not {counts.shape}")
    if counts.dtype.kind not in "iu" and counts.size:
        raise KindError(f"lengths must be integers, not {counts.dtype}. For booleans use mask=")
    if (bad := np.flatnonzero((counts < 0) | (counts > shape[1]))).size:
        raise ArgumentError(
            f"lengths[{bad[0]}] is {counts[bad[0]]}, but a length must be from 0 to the "
            f"{shape[1]} steps passed. Correct it, or pad the input"
        )
    within = np.arange(shape[1]) < counts[:, None]
    return within if exists is None else within & exists


def sequence_counts(feed: Feed) -> Array:
    """How many sequences each row holds. A row with no steps holds one empty sequence."""
    if feed.reset is None or not feed.steps:
        return np.ones(feed.rows, np.int64)
    exists = np.ones_like(feed.reset) if feed.mask is None else feed.mask
    number = np.where(exists, np.cumsum(feed.reset, axis=1), -1)
    latest = np.maximum.accumulate(number, axis=1)
    counts: Array = 1 + ((number[:, 1:] > latest[:, :-1]) & (latest[:, :-1] >= 0)).sum(axis=1)
    return counts


def refuse_split_rows(feed: Feed, what: str) -> None:
    if feed.reset is not None and (split := np.flatnonzero(sequence_counts(feed) > 1)).size:
        raise ArgumentError(
            f"a reset inside row {split[0]} makes several sequences of it, so it has no single "
            f"{what}. Give each sequence a row of its own, or return a per-step signal"
        )
