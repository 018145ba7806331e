"""Runs a net one way on one back end. A model is the public face of an engine."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from unspool_ir._arrays import as_array, as_int, as_seed
from unspool_ir._backend import Backend, Feed, Run, State, Stream
from unspool_ir._builder import is_tracing
from unspool_ir._cycles import reads_future, reads_other_steps
from unspool_ir._errors import ArgumentError, BackendError, EquationError, KindError, ShapeError
from unspool_ir._feeding import agreed, converted, existing, flags, refuse_split_rows, spec_of
from unspool_ir._gradient import backward_graph
from unspool_ir._graph import Array, Graph, Rate, Spec
from unspool_ir._net import Net
from unspool_ir._reference import Reference
from unspool_ir._specialise import specialise, without_gradient_marks
from unspool_ir._state import fitted_state, visible
from unspool_ir._trace import Interface, Traced, trace
from unspool_ir._tree import Tree


class Layout(NamedTuple):
    """How a model is called.

    Attributes:
        timed: Whether arrays have a time axis.
        recurrent: Whether the net may read other steps.
        stateful: Whether state is carried between calls.
        steps: The one length that calls must have, if any.
    """

    timed: bool = False
    recurrent: bool = False
    stateful: bool = False
    steps: int | None = None


class Options(NamedTuple):
    """The keywords that a call, `apply`, `backward` and a training step all take."""

    lengths: Any = None
    mask: Any = None
    reset: Any = None
    training: bool | None = None
    seed: int | None = None
    steps: int | None = None
    batch: int | None = None


class Call(NamedTuple):
    """A call whose arguments have been checked."""

    traced: Traced
    training: bool
    feed: Feed


_NO_OPTIONS = Options()


class Engine:
    def __init__(
        self, net: Net, layout: Layout | None = None, backend: Backend | None = None
    ) -> None:
        if not isinstance(net, Net):
            raise KindError(
                f"expected a net, not {net!r}. Make an instance of your us.Net, "
                "or wrap a function in us.net"
            )
        self.net, self.layout, self.backend = net, layout or Layout(), backend or Reference()
        self.interface = Interface(net)
        self.stream: Stream | None = None
        self.latest: Traced | None = None
        self.lock = threading.RLock()
        self._state: State | None = None
        self._previous: Call | None = None  # Without its inputs.
        self._of_thread = threading.local()
        self._runs: dict[Any, Run] = {}
        self._checked: set[Traced] = set()
        self._closed = False

    # Arguments

    def split_keywords(self, keywords: Mapping[str, Any]) -> tuple[dict[str, Any], Options]:
        """Inputs passed by name, and the options."""
        if not keywords:
            return {}, _NO_OPTIONS
        named = {key: value for key, value in keywords.items() if key not in Options._fields}
        if unknown := set(named) - self.interface.names:
            raise KindError(f"unknown keyword {min(unknown)}=. Known: {', '.join(Options._fields)}")
        return named, Options(**{k: v for k, v in keywords.items() if k not in named})

    def trace(self, arguments: Tree, specs: tuple[Spec, ...]) -> Traced:
        """The net's graph, if it can be run in this layout."""
        if self._closed:
            raise BackendError("this model was closed. Make a new one with us.tf")
        if is_tracing():
            raise EquationError("a model runs on arrays. In equations, call its net: model.net(x)")
        try:
            traced = trace(self.net, arguments, specs)
        except ShapeError as error:
            error.reason += _advice_on_axes(specs, self.layout)
            raise
        if traced not in self._checked:
            _check_layout(traced.graph, self.layout)
            self._checked.add(traced)
        return traced

    def prepare(
        self, xs: Sequence[Any], keywords: Mapping[str, Any], state: State | None, stateful: bool
    ) -> Call:
        named, options = self.split_keywords(keywords)
        leaves, arguments, rates = self.interface.bind(xs, named)
        names = [f"input {path}" for path in arguments.paths()]
        arrays = [as_array(leaf, name) for leaf, name in zip(leaves, names)]
        timed = self.layout.timed
        specs = [spec_of(a.shape, a.dtype, r, timed, n) for a, r, n in zip(arrays, rates, names)]
        if not timed:
            arrays = [a[:, None] if r is Rate.STEP else a for a, r in zip(arrays, rates)]
        rows = self._rows({name: len(a) for name, a in zip(names, arrays)}, options, state)
        lengths = {n: a.shape[1] for n, a, r in zip(names, arrays, rates) if r is Rate.STEP}
        shape = (rows, self.steps_of(lengths, options))
        mask = existing(options.lengths, options.mask, shape, timed)
        reset = None if options.reset is None else flags(options.reset, "reset", shape, timed)
        seed = None if options.seed is None else as_seed(options.seed)
        traced = self.trace(arguments, tuple(specs))
        feed = Feed(
            [converted(array, traced.graph, spec.dtype) for array, spec in zip(arrays, specs)],
            *shape,
            mask,
            reset,
            fitted_state(state, traced, rows) if stateful else None,
            as_seed(seed) if traced.is_random else seed or 0,
        )
        if traced.has_sequence_outputs:
            refuse_split_rows(feed, "per-sequence output")
        return Call(traced, bool(options.training), feed)

    def _rows(self, sizes: dict[str, int], options: Options, state: State | None) -> int:
        if options.batch is not None:
            sizes["batch="] = as_int(options.batch, "batch", minimum=0)
        remedy = (
            "Every input needs one row for each example. A list of arrays is several inputs: "
            "pad sequences into one array, and pass lengths="
        )
        rows = agreed(sizes, "batch sizes", remedy)
        if rows is not None:
            return rows
        hints = (options.lengths, options.mask, options.reset, state["step"] if state else None)
        return next((len(hint) for hint in hints if hint is not None and np.ndim(hint)), 1)

    def steps_of(self, sizes: dict[str, int], options: Options) -> int:
        if options.steps is not None:
            sizes["steps="] = as_int(options.steps, "steps", minimum=0)
        if self.layout.steps is not None or not self.layout.timed:
            sizes["the model"] = self.layout.steps if self.layout.steps is not None else 1
        remedy = (
            "Pad to one length and pass lengths=; name an input with no time axis in per_sequence="
        )
        steps = agreed(sizes, "numbers of steps", remedy)
        if steps is None:
            raise ArgumentError("no input has a time axis, so give the length with steps=")
        return steps

    # Running

    def graph_of(self, traced: Traced, training: bool, stateful: bool) -> Graph:
        """The graph of one kind of call, ready to be differentiated."""
        return self.backend.simplify(specialise(traced.graph, training=training, stateful=stateful))

    def compiled(self, key: Any, graph: Callable[[], Graph]) -> Run:
        """The back end's program for `graph()`, made once for each key."""
        if key not in self._runs:
            with self.lock:
                if key not in self._runs:
                    stepwise = self.layout.recurrent and not self.layout.timed
                    self._runs[key] = self.backend.compile(graph(), stepwise=stepwise)
        return self._runs[key]

    def _forward_run(self, call: Call) -> Run:
        mode = (call.traced, call.training, call.feed.state is not None)
        return self.compiled(mode, lambda: without_gradient_marks(self.graph_of(*mode)))

    def unfed(self, arrays: Sequence[Array], graph: Graph, indices: Sequence[int]) -> list[Array]:
        """A back end's arrays in this layout."""
        if self.layout.timed:
            return list(arrays)
        return [a[:, 0] if graph[at].rate is Rate.STEP else a for a, at in zip(arrays, indices)]

    def forward(self, call: Call) -> tuple[State | None, Any]:
        """The next state and the result, with no effect on the engine."""
        outputs, state = self._forward_run(call)(call.feed)
        graph = call.traced.graph
        result = call.traced.results.build(self.unfed(outputs, graph, graph.outputs))
        return None if state is None else visible(state, call.traced), result

    def call(self, xs: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if self.backend.is_embedded((xs, keywords)):
            return self.backend.embed(self, xs, keywords, None, False)[1]
        if not self.layout.stateful:
            call = self.prepare(xs, keywords, None, stateful=False)
            result = self.forward(call)[1]
            self.record(call, None)
            return result
        with self.lock:
            call = self.prepare(xs, keywords, self.state, stateful=True)
            state, result = self.forward(call)
            self.record(call, state)
            if not (keywords or self.layout.timed or call.traced.is_random):
                self._open_stream(call)
            return result

    def _open_stream(self, call: Call) -> None:
        if all(child.container is None for child in call.traced.arguments.children):
            feed = call.feed._replace(state=fitted_state(self._state, call.traced, call.feed.rows))
            self.stream = self.backend.open_stream(
                self._forward_run(call), feed, call.traced.results.build
            )

    def record(self, call: Call, state: State | None) -> None:
        """Makes `call` the last call, and `state` the state after it."""
        self.stream, self._state, self.latest = None, state, call.traced
        self._previous = self._of_thread.previous = call._replace(
            feed=call.feed._replace(inputs=())
        )

    def previous_call(self) -> Call | None:
        """The last call, without its inputs: this thread's, where calls share no state."""
        if not self.layout.stateful:
            return getattr(self._of_thread, "previous", self._previous)
        before = self.stream.states()[0] if self.stream else None
        if self._previous is None or before is None:
            return self._previous
        return self._previous._replace(feed=self._previous.feed._replace(state=before))

    @property
    def state(self) -> State | None:
        if self.stream is None or self.latest is None:
            return self._state
        return visible(self.stream.states()[1], self.latest)

    @state.setter
    def state(self, state: State | None) -> None:
        with self.lock:
            self._previous = self.previous_call()
            self.stream, self._state = None, state

    def backward(self, dy: Any, call: Call) -> tuple[Any, ...]:
        traced, graph = call.traced, call.traced.graph
        params = tuple(param for param in graph.params if param.trainable)
        mode = (traced, call.training, call.feed.state is not None)
        seeds = [
            self._adjoint(leaf, graph, at, call.feed)
            for leaf, at in zip(traced.results.take(dy, "dy"), graph.outputs)
            if graph[at].dtype == "float"
        ]
        run = self.compiled(
            (*mode, tuple(map(id, params))), lambda: backward_graph(self.graph_of(*mode), params)
        )
        outputs, _ = run(call.feed._replace(inputs=[*call.feed.inputs, *seeds]))
        floats = [at for at in graph.inputs if graph[at].dtype == "float"]
        with _GRADIENTS:
            for param, gradient in zip(params, outputs[len(floats) :]):
                param.grad = param.grad + gradient
        adjoints = dict(zip(floats, self.unfed(outputs[: len(floats)], graph, floats)))
        return tuple(traced.arguments.build(map(adjoints.get, graph.inputs)))

    def _adjoint(self, leaf: Any, graph: Graph, index: int, feed: Feed) -> Array:
        node = graph[index]
        fed = (*(feed.rows, feed.steps)[: node.rate], *node.shape)
        shown = fed if self.layout.timed else (feed.rows, *node.shape)
        array = np.zeros(shown) if leaf is None else as_array(leaf, "dy")
        if array.shape != shown:
            raise ShapeError(f"dy must have its output's shape, {shown}, but has {array.shape}")
        return converted(array.reshape(fed), graph, "float")

    def close(self) -> None:
        with self.lock:
            self.state = self.state
            self._closed = True
            self._runs.clear()
            self.backend.close()


_GRADIENTS = threading.Lock()


def _advice_on_axes(specs: Sequence[Spec], layout: Layout) -> str:
    """For inputs that look as if they were meant for another kind of model."""
    ranks = {len(spec.shape) for spec in specs if spec.rate is Rate.STEP and spec.dtype == "float"}
    if not layout.timed and max(ranks, default=0) > 1:
        return "\nThis call takes (batch, ...). For (batch, time, ...) use us.unroll(net)."
    if layout.timed and ranks == {0}:
        return (
            "\nThis call takes (batch, time, ...). For one example use model.single(x), for one "
            "step us.unroll1(net), and for one feature x[..., None]."
        )
    return ""


def _check_layout(graph: Graph, layout: Layout) -> None:
    for node in graph.nodes:
        if not layout.recurrent and reads_other_steps(node):
            raise EquationError(
                "this net reads other steps, so it cannot run on a batch alone. Use us.unroll(net) "
                "for whole sequences, or us.unroll1(net) for one step at a time",
                node.source,
            )
        if layout.recurrent and not layout.timed and reads_future(node):
            raise EquationError(
                "this net reads the future (v[t + k], last, time_sum and its kin, or a flipped "
                "net), so it cannot run one step at a time. Use us.unroll, or delay the output",
                node.source,
            )
