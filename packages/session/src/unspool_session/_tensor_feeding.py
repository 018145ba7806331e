"""`Engine.prepare` for tensors: what is known while tracing is checked then, the rest at run time."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from unspool_ir import ArgumentError, KindError, ShapeError
from unspool_ir.compiler import (
    Call,
    Engine,
    Feed,
    Options,
    Rate,
    Traced,
    agreed,
    as_array,
    as_seed,
    existing,
    flags,
    refuse_split_rows,
    spec_of,
    state_specs,
    visible,
)
from unspool_session._ops import Tensor


def _tensor(value: Any, what: str) -> Tensor:
    if isinstance(value, tf.RaggedTensor | tf.SparseTensor):
        raise KindError(f"{what} must be dense. Pad it, and pass lengths= or mask=")
    is_ours = tf.is_tensor(value) or hasattr(value, "__tf_tensor__")
    tensor = tf.convert_to_tensor(value if is_ours else as_array(value, what))
    if tensor.shape.rank is None:
        raise ShapeError(f"the rank of {what} is unknown. Give it one with tf.ensure_shape")
    return tensor


def _size(tensors: Mapping[str, Tensor], axis: int) -> tuple[dict[str, int], Tensor]:
    """The sizes of `axis` that are known now, and one that is known at run time."""
    known = {name: x.shape[axis] for name, x in tensors.items() if x.shape[axis] is not None}
    return known, next((tf.shape(x, tf.int64)[axis] for x in tensors.values()), None)


def prepare_tensors(
    engine: Engine, xs: Sequence[Any], keywords: Mapping[str, Any], state: Any, stateful: bool
) -> Call:
    named, options = engine.split_keywords(keywords)
    leaves, arguments, rates = engine.interface.bind(xs, named)
    timed = engine.layout.timed
    tensors = {
        f"input {path}": _tensor(x, f"input {path}") for path, x in zip(arguments.paths(), leaves)
    }
    specs = [
        spec_of(
            x.shape, "float32" if x.dtype.is_floating else x.dtype.as_numpy_dtype, rate, timed, name
        )
        for (name, x), rate in zip(tensors.items(), rates)
    ]
    traced = engine.trace(arguments, tuple(specs))
    for (name, x), spec in zip(tensors.items(), specs):
        x = tf.cast(x, traced.graph.numpy_dtype(spec.dtype))
        tensors[name] = x[:, None] if spec.rate is Rate.STEP and not timed else x

    hints = {"lengths": options.lengths, "mask": options.mask, "reset": options.reset}
    hints["the state"] = state["step"] if isinstance(state, Mapping) else None
    known, rows = _size(tensors | {k: _tensor(v, k) for k, v in hints.items() if v is not None}, 0)
    known |= {} if options.batch is None else {"batch=": options.batch}
    static = agreed(known, "batch sizes", "Every input needs one row for each example")
    rows = static if static is not None else 1 if rows is None else rows
    known, steps = _size({n: x for (n, x), r in zip(tensors.items(), rates) if r is Rate.STEP}, 1)
    if known or steps is None:
        steps = engine.steps_of(known, options)

    if options.seed is not None and tf.is_tensor(options.seed):
        seed = tf.cast(options.seed, tf.int64)
    elif options.seed is None and traced.is_random and not tf.executing_eagerly():
        seed = tf.random.uniform([], maxval=2**63 - 1, dtype=tf.int64)
    else:
        seed = tf.constant(as_seed(options.seed) if traced.is_random else 0, tf.int64)
    if tf.is_symbolic_tensor(options.training):
        raise KindError("training must be a Python boolean, since it changes the graph")
    carried = _state(state, traced, rows) if stateful else None
    mask, reset = _marks(options, rows, steps, timed, traced)
    feed = Feed(
        [*tensors.values()], rows, steps, mask, reset, carried, seed, tf.constant(0, tf.int64)
    )
    return Call(traced, bool(options.training), feed)


def _marks(
    options: Options, rows: Any, steps: Any, timed: bool, traced: Traced
) -> tuple[Tensor, Tensor]:
    """The mask, with the lengths folded in, and the resets."""
    given = (options.lengths, options.mask, options.reset)
    if not any(map(tf.is_symbolic_tensor, (*given, rows, steps))):
        mask = existing(options.lengths, options.mask, (rows, steps), timed)
        reset = (
            None if options.reset is None else flags(options.reset, "reset", (rows, steps), timed)
        )
        if traced.has_sequence_outputs:
            refuse_split_rows(Feed((), rows, steps, mask, reset), "per-sequence output")
        return tuple(None if marks is None else tf.constant(marks) for marks in (mask, reset))  # type: ignore[return-value]

    mask, reset = (
        _flags(marks, name, rows, steps, timed) for marks, name in zip(given[1:], ("mask", "reset"))
    )
    if options.lengths is not None:
        lengths = tf.cast(tf.ensure_shape(_tensor(options.lengths, "lengths"), [None]), tf.int64)
        fits = (lengths >= 0) & (lengths <= tf.cast(steps, tf.int64))
        lengths = _required(fits, "lengths must be from 0 to the number of steps passed", lengths)
        within = tf.sequence_mask(lengths, steps)
        mask = within if mask is None else mask & within
    if reset is not None and traced.has_sequence_outputs:
        exists = tf.ones_like(reset, tf.int32) if mask is None else tf.cast(mask, tf.int32)
        splits = (tf.cumsum(exists, 1, exclusive=True) > 0) & (
            tf.cumsum(exists, 1, reverse=True) > 0
        )
        reset = _required(
            ~(reset & splits), "a reset inside a row leaves it no per-sequence output", reset
        )
    return mask, reset


def _flags(value: Any, name: str, rows: Any, steps: Any, timed: bool) -> Tensor:
    if value is None:
        return None
    marks = tf.cast(_tensor(value, name), tf.bool)
    marks = marks[:, None] if not timed and marks.shape.rank == 1 else marks
    expected = [size if isinstance(size, int) else None for size in (rows, steps)]
    if not marks.shape.is_compatible_with(expected):
        raise ShapeError(f"{name} must have shape (batch, time) = {expected}, not {marks.shape}")
    return marks


def _required(condition: Tensor, message: str, value: Tensor) -> Tensor:
    with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(condition), [message])]):
        return tf.identity(value)


def _state(state: Any, traced: Traced, rows: Any) -> dict[str, Tensor]:
    specs = state_specs(traced.graph)
    if state is not None and (not isinstance(state, Mapping) or {*state, "sequence"} != set(specs)):
        raise ArgumentError(f"the state must be None, or have entries {[*visible(specs, traced)]}")
    fitted = {}
    for name, spec in specs.items():
        dtype = traced.graph.numpy_dtype(spec.dtype)
        if state is None or name not in state:
            fitted[name] = tf.zeros([rows, *spec.shape], dtype)
            continue
        entry = _tensor(state[name], f"state[{name!r}]")
        if entry.shape[1:] != spec.shape:
            raise ShapeError(f"state[{name!r}] must be (batch, *{spec.shape}), not {entry.shape}")
        fitted[name] = tf.stop_gradient(tf.cast(entry, dtype))
    return fitted
