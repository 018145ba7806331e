"""A model called on tensors, as part of the caller's own graph, function or tape."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from unspool_ir import ArgumentError, Param
from unspool_ir.compiler import (
    Call,
    Engine,
    Feed,
    Graph,
    Rate,
    flatten,
    visible,
)
from unspool_session._call_graphs import CallGraphs
from unspool_session._failures import translated
from unspool_session._ops import Tensor
from unspool_session._plain import Lowered, Weights
from unspool_session._private import is_watched, record_on_tapes, unrecorded
from unspool_session._session_run import tensor_specs
from unspool_session._tensor_feeding import prepare_tensors
from unspool_session._variables import weight_of
from unspool_unroll.compiler import Halves

_FIRST_ORDER_ONLY = (
    "a model called on tensors has no second derivative. Put tf.stop_gradient on its gradient, "
    "or take finite differences of it"
)


def graph_of(arguments: Any) -> Any:
    """The graph of the first symbolic tensor in a nest, if there is one."""
    return next((x.graph for x in flatten(arguments)[0] if tf.is_symbolic_tensor(x)), None)


class Embedder:
    def __init__(
        self,
        lower: Callable[[Graph, Feed, Weights], Lowered],
        is_static: Callable[[], bool],
        keeps_residuals: Callable[[Halves], bool],
    ) -> None:
        self._lower, self._is_static, self._keeps_residuals = lower, is_static, keeps_residuals
        self._graphs: dict[Any, CallGraphs] = {}
        self._functions: dict[Any, Any] = {}

    def call(
        self, engine: Engine, xs: Sequence[Any], keywords: Mapping[str, Any], state: Any, pure: bool
    ) -> tuple[Any, Any]:
        """The next state and the result. If not `pure`, the state is the engine's own."""
        with contextlib.ExitStack() as scopes:
            if not tf.inside_function() and (home := graph_of((xs, keywords, state))) is not None:
                scopes.enter_context(home.as_default())
            carries = engine.layout.stateful and not pure
            if carries and not tf.executing_eagerly():
                raise ArgumentError(
                    "a stateful model cannot keep its state inside a graph or tf.function. "
                    "Pass it along: state, y = model.apply(state, x)"
                )
            if carries:
                scopes.enter_context(engine.lock)
                state = engine.state
            call = prepare_tensors(engine, xs, keywords, state, carries or pure)
            outputs, after = self._differentiable(engine, call)
            traced = engine.latest = call.traced
            after = None if after is None else visible(after, traced)
            if carries and after is not None:
                engine.state = {name: entry.numpy() for name, entry in after.items()}
            outputs = engine.unfed(outputs, traced.graph, traced.graph.outputs)
        return after, traced.results.build(outputs)

    def _differentiable(self, engine: Engine, call: Call) -> Lowered:
        """The forward program, whose gradient is the backward one. None crosses the state."""
        whole, feed = call.traced.graph, call.feed
        trained = [param for param in whole.params if param.trainable]
        weights = {param: tf.convert_to_tensor(weight_of(param)) for param in whole.params}
        floats, differentiable = (
            [at for at, index in enumerate(side) if whole[index].dtype == "float"]
            for side in (whole.inputs, whole.outputs)
        )
        sources = [*(feed.inputs[at] for at in floats), *(weights[param] for param in trained)]
        names = sorted(feed.state or ())
        graphs = self._graphs_of(engine, call, trained, is_taped=any(map(is_watched, sources)))
        ys, after = self._emit(graphs.forward, feed, weights)
        residuals = [tf.stop_gradient(ys[at]) for at in graphs.residuals]

        def backward(wanted: Sequence[int], *dys: Tensor) -> list[Tensor]:
            seeds = [_dense(dys[at], outputs[at]) for at in differentiable]
            fed = feed._replace(inputs=[*feed.inputs, *seeds, *residuals])
            dxs, _ = self._emit(graphs.backward(tuple(wanted)), fed, weights)
            with unrecorded():
                dxs = [tf.cast(dx, sources[at].dtype) for dx, at in zip(dxs, wanted)]
            read = [*sources, *seeds]
            return _with_gradient(
                dxs, read, lambda asked, *_: _no_second_derivative([read[at] for at in asked])
            )

        made = [*ys[: len(whole.outputs)], *((after or {})[name] for name in names)]
        results = _with_gradient(made, sources, backward)
        outputs = results[: len(whole.outputs)]
        sizes = [size if isinstance(size, int) else None for size in (feed.rows, feed.steps)]
        for output, index in zip(outputs, whole.outputs):
            output.set_shape([*sizes[: max(whole[index].rate, Rate.SEQUENCE)], *whole[index].shape])
        state = {name: tf.stop_gradient(x) for name, x in zip(names, results[len(outputs) :])}
        for name, entry in state.items():  # So that a `tf.while_loop` can carry it.
            entry.set_shape((feed.state or {})[name].shape)
        return outputs, None if feed.state is None else state

    def _graphs_of(
        self, engine: Engine, call: Call, trained: list[Param], is_taped: bool
    ) -> CallGraphs:
        mode = (call.traced, call.training, call.feed.state is not None)
        key = (*mode, tuple(map(id, trained)), is_taped)
        if key not in self._graphs:
            # Without a tape a gradient is seldom asked for, so residuals would be made in vain.
            keeps = self._keeps_residuals if is_taped else None
            self._graphs[key] = CallGraphs(engine.graph_of(*mode), trained, keeps)
        return self._graphs[key]

    def _emit(self, graph: Graph, feed: Feed, weights: Weights) -> Lowered:
        with unrecorded():  # Or a tape would prepare to differentiate the ops themselves.
            return (self._run if tf.executing_eagerly() else self._lower)(graph, feed, weights)

    def _run(self, graph: Graph, feed: Feed, weights: Weights) -> Lowered:
        is_static = self._is_static()
        key = (graph, feed.mask is None, feed.reset is None, is_static and (feed.rows, feed.steps))
        if key not in self._functions:
            specs = [tf.TensorSpec(param.shape, param.dtype) for param in graph.params]
            self._functions[key] = tf.function(
                lambda fed, values: self._lower(graph, fed, dict(zip(graph.params, values))),
                autograph=False,
            ).get_concrete_function(tensor_specs(graph, feed, is_static), specs)
        if not is_static:
            feed = feed._replace(
                rows=tf.constant(feed.rows, tf.int64), steps=tf.constant(feed.steps, tf.int64)
            )
        try:
            lowered: Lowered = self._functions[key](feed, [weights[p] for p in graph.params])
        except tf.errors.OpError as error:
            raise translated(error) from error
        return lowered

    def close(self) -> None:
        self._graphs.clear()
        self._functions.clear()


def _dense(dy: Tensor, y: Tensor) -> Tensor:
    return tf.zeros_like(y) if dy is None else tf.convert_to_tensor(dy)


def _with_gradient(
    made: list[Tensor], sources: list[Tensor], gradient: Callable[..., list[Tensor]]
) -> list[Tensor]:
    """`made`, differentiable with respect to `sources` by `gradient(positions, *dys)` alone.

    A tape asks only for the sources that it watches now. `tf.gradients` asks for them all.
    """
    with unrecorded():
        made = [tf.stop_gradient(y) for y in made]
        if sources and not tf.executing_eagerly():
            for_all = functools.partial(gradient, range(len(sources)))
            made = list(tf.custom_gradient(lambda *_: (made, for_all))(*sources))
    if watched := [at for at, source in enumerate(sources) if is_watched(source)]:
        record_on_tapes(made, [sources[at] for at in watched], functools.partial(gradient, watched))
    return made


def _no_second_derivative(sources: list[Tensor]) -> list[Tensor]:
    """TensorFlow also builds gradients that it never runs, so in a graph this fails only if run."""
    if tf.executing_eagerly():
        raise ArgumentError(_FIRST_ORDER_ONLY)
    with tf.control_dependencies([tf.debugging.Assert(False, [_FIRST_ORDER_ONLY])]):
        return [tf.identity(x) * float("nan") for x in sources]  # XLA ignores assertions.
