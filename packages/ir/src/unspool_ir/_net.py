"""Nets: weights, and the equations that use them."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from unspool_ir._builder import current_builder, is_tracing
from unspool_ir._errors import ArgumentError, EquationError, Error, KindError, add_callers
from unspool_ir._graph import unique
from unspool_ir._members import attributes, captured, joined, members
from unspool_ir._param import Param
from unspool_ir._signal import Signal, as_signal
from unspool_ir._source import Source, calling_line
from unspool_ir._tree import flatten

if TYPE_CHECKING:
    from unspool_ir._model import Model
    from unspool_ir._trace import Traced

MAX_NESTING = 100


@dataclass
class Memory:
    """What a net remembers besides its own attributes. A copy of the net starts afresh."""

    made_at: Source
    traces: dict[Any, Traced] = field(default_factory=dict)
    model: Model | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Memory, (self.made_at,)


class Net:
    """The base of a model written as equations: set `Param`s and define `forward`.

    Called on signals, a net adds its equations to the caller's. Called on `(batch, ...)` arrays,
    a net that reads no other step runs on NumPy; any other needs `us.unroll` or `us.unroll1`.

    Attributes:
        per_sequence: The arguments of `forward` that are passed as `(batch, ...)`, with no time.

    Example:
        >>> class Smooth(us.Net):
        ...     def __init__(self):
        ...         self.keep = us.Param(0.9)
        ...     def forward(self, x):
        ...         h = us.state(x.shape)
        ...         h[t] = self.keep * h[t - 1] + (1 - self.keep) * x
        ...         return h
    """

    per_sequence: Sequence[str] = ()
    forward: Callable[..., Any]
    _unspool: Memory

    def __new__(cls, *_: Any, **__: Any) -> Self:
        self = super().__new__(cls)
        object.__setattr__(self, "_unspool", Memory(calling_line()))
        return self

    def __copy__(self) -> Self:
        twin = Net.__new__(type(self))
        for name, value in {**attributes(self), "_unspool": Memory(self._unspool.made_at)}.items():
            object.__setattr__(twin, name, value)
        return twin

    def __call__(self, *xs: Any, **keywords: Any) -> Any:
        if not is_tracing():
            return self._pointwise()(*xs, **keywords)
        builder = current_builder()
        parents = builder.callers
        if len(parents) >= MAX_NESTING:
            raise EquationError(f"nets are nested over {MAX_NESTING} deep. Does one call itself?")
        name = _name_within(parents[-1], self) if parents else ""
        with builder.setting(scope=builder.scope + (name and name + "."), callers=(*parents, self)):
            named = {key: _plain(value) for key, value in keywords.items()}
            try:
                return _plain(forward_of(self)(*map(_plain, xs), **named))
            except Error as error:
                add_callers(error, builder.here())
                raise

    def params(self) -> dict[str, Param]:
        """The weights by stable names, such as `"cell.W"`. One used twice is listed once."""
        return params_of(self)

    def backward(self, dy: Any, *xs: Any, **keywords: Any) -> tuple[Any, ...]:
        """`Model.backward`, for a net that reads no other step."""
        return self._pointwise().backward(dy, *xs, **keywords)

    def update(self, lr: float) -> Self:
        """`Model.update`: takes a gradient step and clears the gradients."""
        self._pointwise().update(lr)
        return self

    def _pointwise(self) -> Model:
        # A model runs a net, so it is the later of the two modules.
        from unspool_ir._engine import Engine
        from unspool_ir._model import Model

        if self._unspool.model is None:
            self._unspool.model = Model(Engine(self))
        return self._unspool.model


def _plain(nest: Any) -> Any:
    """`nest` without what its signals read outside the sequence, so that no `init` leaks."""
    if isinstance(nest, Signal):
        return Signal(as_signal(nest)._builder, nest._index)
    leaves, tree = flatten(nest)
    return tree.build(map(_plain, leaves)) if any(isinstance(x, Signal) for x in leaves) else nest


class Wrapper(Net):
    """A net that stands for another, under the same names: subclasses change how it is called."""

    def __init__(self, inner: Net) -> None:
        self.inner = inner


class _FunctionNet(Net):
    def __init__(self, function: Callable[..., Any], per_sequence: Sequence[str]) -> None:
        self.forward = function
        self.per_sequence = per_sequence

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = copy.copy(self)
        twin.forward = copy.deepcopy(self.forward, memo)
        # Python copies no function, so the twin would train the weights of the original.
        if twin.forward is self.forward and (shared := params_of(self)):
            raise KindError(
                f"a copy of this net would share the weights that its function uses: "
                f"{', '.join(shared)}. Make the net a second time, or subclass us.Net"
            )
        return twin


class Chain(Net):
    """Nets, or plain functions, applied one after another.

    A tuple from one becomes the arguments of the next, if that takes several.

    Example:
        >>> net = us.Chain(us.layers.LSTM(64), us.tanh, us.layers.Dense(3))
    """

    def __init__(self, *nets: Net | Callable[..., Any]) -> None:
        if not nets:
            raise ArgumentError("a Chain needs at least one net")
        self._nets = tuple(link if isinstance(link, Net) else net(link) for link in nets)

    def forward(self, *xs: Any) -> Any:
        builder = current_builder()
        for position, link in enumerate(self._nets):
            if position and isinstance(xs[0], tuple) and not accepts(interface_of(link)[0], 1):
                xs = xs[0]
            with builder.within(link._unspool.made_at):
                xs = (link(*xs),)
        return xs[0]

    def __getitem__(self, position: int) -> Net:
        return self._nets[position]

    def __len__(self) -> int:
        return len(self._nets)


def net(function: Callable[..., Any], per_sequence: Sequence[str] = ()) -> Net:
    """Makes a net of a function of signals, which closes over its `Param`s.

    Args:
        function: The equations.
        per_sequence: The arguments that are passed as `(batch, ...)`, with no time axis.

    Example:
        >>> difference = us.net(lambda x: x[t] - x[t - 1])
    """
    if not callable(function) or isinstance(function, type):
        raise KindError(f"expected a net or a function of signals, not {function!r}")
    return _FunctionNet(function, per_sequence)


def forward_of(net: Net) -> Callable[..., Any]:
    if not hasattr(net, "forward"):
        raise KindError(f"{type(net).__name__} has no equations. Define forward(self, x) on it")
    return net.forward


def interface_of(net: Net) -> tuple[inspect.Signature, tuple[str, ...]]:
    """How a net is called, and which of its arguments are per-sequence."""
    names: Sequence[str] = ()
    while True:
        names = names or net.per_sequence
        if isinstance(net, Wrapper | Chain):
            net = net.inner if isinstance(net, Wrapper) else net[0]
        elif isinstance(forward_of(net), Net):
            net = net.forward  # type: ignore[assignment]
        else:
            return inspect.signature(net.forward), (names,) if isinstance(names, str) else (*names,)


def accepts(signature: inspect.Signature, count: int) -> bool:
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return True


def _held(net: Net) -> Iterator[tuple[str, Any]]:
    holdings: Mapping[str, Any]
    if isinstance(net, Wrapper | Chain):
        holdings = {"": net.inner if isinstance(net, Wrapper) else net._nets}
    elif isinstance(net, _FunctionNet):
        holdings = {"": net.forward} if isinstance(net.forward, Net) else captured(net.forward)
    else:
        holdings = attributes(net)
    return members(holdings, (Net, Param))


def _name_within(parent: Net, child: Net) -> str:
    name = next((path for path, held in _held(parent) if held is child), None)
    if name is None and isinstance(child, Wrapper):  # As in `us.flip(self.cell)(x)`.
        return _name_within(parent, child.inner)
    return type(child).__name__ if name is None else name


def params_of(net: Net, also: Sequence[Param] = ()) -> dict[str, Param]:
    """The weights that `net` holds, then those that only its traces or `also` reveal."""
    paths: dict[Param, str] = {}
    traced = list(also)
    visited: set[int] = set()

    def visit(holder: Net, prefix: str) -> None:
        visited.add(id(holder))
        for path, held in _held(holder):
            if isinstance(held, Param):
                paths.setdefault(held, joined(prefix, held.name or path))
            elif id(held) not in visited:
                visit(held, joined(prefix, path))
        traced.extend(
            p for trace in list(holder._unspool.traces.values()) for p in trace.graph.params
        )

    visit(net, "")
    for param in traced:
        paths.setdefault(param, param.name or "param")
    taken: set[str] = set()
    return {unique(path, taken): param for param, path in paths.items()}
