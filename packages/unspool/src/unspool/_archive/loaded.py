"""The net that a file turns into."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import unspool_ir as ir
from unspool._archive.nests import is_alike
from unspool_ir import Net, Param, ShapeError, Signal
from unspool_ir.compiler import KINDS, Line, Spec, Traced, Tree, cast, flatten, node_of, replay


class SavedLine(Line):
    """A line that brings its text, so that a name in a file never makes us open another file."""

    saved_text = ""

    @property
    def text(self) -> str:
        return self.saved_text


class LoadedNet(Net):
    """A net whose equations came from a file. It takes the shapes that it was saved with."""

    def __init__(
        self,
        weights: Sequence[Param],
        signature: inspect.Signature,
        per_sequence: Sequence[str],
        traces: Sequence[Traced],
    ) -> None:
        self._weights = tuple(weights)  # Each brings its own name.
        self.per_sequence = tuple(per_sequence)
        self.forward = _Replay(signature, traces)


def input_specs(traced: Traced) -> tuple[Spec, ...]:
    return tuple(traced.graph[at].spec for at in traced.graph.inputs)


def bound_arguments(
    signature: inspect.Signature, xs: Sequence[Any], named: Mapping[str, Any]
) -> inspect.BoundArguments:
    """The arguments of a `forward` whose signature Python does not check by itself."""
    try:
        return signature.bind(*xs, **named)
    except TypeError as error:
        raise ir.KindError(f"the net takes {signature}, but: {error}") from None


class _Replay:
    """A `forward` that copies the saved equations which fit its arguments."""

    def __init__(self, signature: inspect.Signature, traces: Sequence[Traced]) -> None:
        self.__signature__ = signature
        self._traces = tuple(traces)

    def __call__(self, /, *xs: Any, **named: Any) -> Any:
        bound = bound_arguments(self.__signature__, xs, named)
        if bound.kwargs:
            raise ir.KindError(f"pass {', '.join(bound.kwargs)} and all before it by position")
        parts = [flatten(x) for x in bound.args]
        signals = [ir.asarray(leaf) for leaves, _ in parts for leaf in leaves]
        traced = self._fitting([tree for _, tree in parts], signals)
        args = [cast(signal, spec.dtype) for signal, spec in zip(signals, input_specs(traced))]
        return traced.results.build(replay(traced.graph, args))

    def _fitting(self, nests: list[Tree], signals: list[Signal]) -> Traced:
        """The trace for these very types, or else one that they can be promoted to."""
        given = tuple(node_of(signal).spec for signal in signals)
        candidates = [
            traced
            for traced in self._traces
            if len(nests) == len(traced.arguments.children)
            and all(map(is_alike, nests, traced.arguments.children))
            and all(map(_fits, given, input_specs(traced)))
        ]
        if not candidates:
            saved = "\n".join(f"    {_described(traced)}" for traced in self._traces)
            raise ShapeError(
                f"this net was loaded from a file, so it takes only what it was saved for:\n{saved}"
                f"\nIt was given ({', '.join(map(str, given))}). Run the original net on such "
                "inputs, and save it again"
            )

        def closeness(traced: Traced) -> tuple[bool, bool, bool]:
            specs = input_specs(traced)
            same_kinds = all(a.dtype == b.dtype for a, b in zip(given, specs))
            return same_kinds, specs == given, list(traced.arguments.children) == nests

        return max(candidates, key=closeness)


def _fits(given: Spec, saved: Spec) -> bool:
    is_narrower = KINDS.index(given.dtype) <= KINDS.index(saved.dtype)
    return given.shape == saved.shape and is_narrower and given.rate <= saved.rate


def _described(traced: Traced) -> str:
    pairs = zip(traced.arguments.paths(), input_specs(traced))
    return f"({', '.join(f'{path}: {spec}' for path, spec in pairs)})"
