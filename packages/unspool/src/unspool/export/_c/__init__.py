"""A streaming step as a C99 header and source."""

import math
import re
from string import Template
from typing import Any

from unspool._examples import chosen_trace, net_of
from unspool._files import PathLike, as_path, write_files
from unspool.export._c import text
from unspool.export._c.body import Body
from unspool.export._c.places import Place
from unspool.export._step import Ports, ports_of, refuse_ops, step_graph, with_weights_folded
from unspool_ir import ArgumentError, Model, Net
from unspool_ir.compiler import Graph, unique

_TARGET = "the C export"
_LARGEST_STACK = 32 * 1024  # Bytes. The values of a step that needs more go into the struct.
_KEY_PARTS = {"seed": "As in a call's seed=.", "row": "This stream's row in the reference's batch."}


def c(model: Model | Net, path: PathLike, *example_inputs: Any, name: str | None = None) -> None:
    """Writes the streaming step as `NAME.h` and `NAME.c`: C99 that needs only libm.

    The code never allocates, and keeps the state of a stream in a struct that the caller owns.

    Args:
        model: A model or a net that reads no future.
        path: The folder, which is made if need be. Its other files are left alone.
        *example_inputs: Needed if the net has not run; as for `us.save`.
        name: The name of the files and the prefix in them; by default, the folder's name.

    Example:
        >>> us.export.c(stream, "denoise")  # denoise_state, denoise_reset and denoise_step
    """
    folder = as_path(path)
    if name is None:
        name = text.identifier(folder.resolve().name.lower(), set())
    elif not isinstance(name, str) or name.lower() != text.identifier(name.lower(), set()):
        raise ArgumentError(f"name must be a C identifier that is not reserved, not {name!r}")
    traced, _ = chosen_trace(model, example_inputs)
    graph = with_weights_folded(step_graph(net_of(model), traced, _TARGET))
    refuse_ops(graph, ("svd", "foreign"), _TARGET)
    parts = _Files(graph, ports_of(traced), name).parts()
    texts = {kind: Template(text.resource(f"template.{kind}")).substitute(parts) for kind in "ch"}
    write_files({folder / f"{name}.{kind}": [code.encode()] for kind, code in texts.items()})


class _Files:
    """What fills the templates."""

    def __init__(self, graph: Graph, ports: Ports, name: str) -> None:
        self.graph, self.ports, self.name, self.prefix = graph, ports, name, name.upper()
        members = {"work", *_KEY_PARTS}
        self.fields = {
            key: Place(text.identifier(key, members), spec.shape, is_scalar=not spec.shape)
            for key, spec in ports.state.items()
        }
        taken = {f"{name}_{word}" for word in ("state", "status", "reset", "step")}
        self.inputs, self.outputs = (
            {key: Place(text.identifier(pre + key, taken), s.shape) for key, s in specs.items()}
            for pre, specs in (("in_", ports.inputs), ("", ports.outputs))
        )
        state = [place._replace(name=f"state->{place.name}") for place in self.fields.values()]
        given = dict(zip(graph.inputs, [*state, *self.inputs.values()]))
        for at, node in enumerate(graph.nodes):
            if node.op in _KEY_PARTS:
                given[at] = Place(f"state->{node.op}", (), is_scalar=True)
        for scope in ("", "state->work."):
            self.body = Body(graph, given, self.prefix, scope, taken)
            self.body.deliver([*state, *self.outputs.values()])
            if self._value_bytes() <= _LARGEST_STACK:
                break

    def _value_bytes(self) -> int:
        dtype = self.graph.numpy_dtype
        return sum(math.prod(p.shape) * dtype(kind).itemsize for p, kind in self.body.values)

    def parts(self) -> dict[str, Any]:
        body = self.body
        statements = "\n".join(body.lines)
        words = set(re.findall(r"\w+", re.sub(r"/\*.*?\*/|->\w+", "", statements)))
        unread = [f"(void){p.name};" for p in self.inputs.values() if p.name not in words]
        definitions = [*text.helpers_for(statements, body.real), *body.tables]
        parameters = self._parameters()
        commas = [*"," * (len(parameters) - 1), ""]
        return {
            "name": self.name,
            "NAME": self.prefix,
            "sizes": "\n".join(self._sizes()),
            "fields": text.indented(*self._members()),
            "stack": "a few" if body.scope else f"{self._value_bytes():,}",
            "parameters": text.indented(",\n".join(parameters)),
            "documented_parameters": text.indented(
                *(
                    f"{p}{comma} {note}".rstrip()
                    for (p, note), comma in zip(parameters.items(), commas)
                )
            ),
            "largest": max(node.size for node in self.graph.nodes),
            "definitions": "".join(f"{definition}\n\n" for definition in definitions),
            "body": text.indented("\n".join([*unread, statements]).strip()),
        }

    def _parameters(self) -> dict[str, str]:
        """Each declaration, with its comment."""
        parameters = {f"{self.name}_state *state": ""}
        sides = ("const ", self.inputs, self.ports.inputs), ("", self.outputs, self.ports.outputs)
        for qualifier, places, specs in sides:
            for key, place in places.items():
                declaration = f"{qualifier}{self.body.ctype(specs[key].dtype)} *{place.name}"
                parameters[declaration] = text.comment(f"{key}, shape {place.shape}")
        return parameters

    def _sizes(self) -> list[str]:
        taken: set[str] = set()
        places = (*self.inputs.values(), *self.outputs.values())
        sizes = {unique(place.name.upper(), taken): math.prod(place.shape) for place in places}
        return [f"#define {self.prefix}_{word}_SIZE {size}" for word, size in sizes.items()]

    def _members(self) -> list[str]:
        ctype = self.body.ctype
        lines = [
            f"{place.declared(ctype(self.ports.state[key].dtype))}; "
            + text.comment(f"state[{key!r}], shape {place.shape}")
            for key, place in self.fields.items()
        ]
        for part, note in _KEY_PARTS.items():
            if part in self.graph.ops:
                lines.append(f"int64_t {part}; {text.comment(f'{note} Set it after a reset.')}")
        if self.body.scope:
            values = [place.declared(ctype(kind)) + ";" for place, kind in self.body.values]
            note = text.comment("Too large for a stack. Nothing in it lasts from step to step.")
            lines += ["struct {", text.indented(*values), f"}} work; {note}"]
        return lines
