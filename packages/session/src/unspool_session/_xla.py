"""The plain lowering, compiled by XLA."""

from typing import Any

import tensorflow as tf

from unspool_ir.compiler import Feed, Graph, Node, Rate
from unspool_session._failures import scope_of
from unspool_session._ops import Tensor, checked, dtype_of
from unspool_session._plain import Lowered, Weights, lower_plain
from unspool_session._timeline import flat, zero_unless


def lower_xla(graph: Graph, feed: Feed, weights: Weights) -> Lowered:
    known = {name: tf.get_static_value(getattr(feed, name)) for name in ("rows", "steps")}
    if any(size == 0 for size in known.values() if size is not None):
        return lower_plain(graph, feed, weights)
    sizes: dict[str, Any] = {name: int(size) for name, size in known.items() if size is not None}
    passed = {k: v for k, v in feed._asdict().items() if v is not None and k not in sizes}

    @tf.function(jit_compile=True, autograph=False)  # type: ignore[untyped-decorator]
    def compiled(passed: dict[str, Any], values: list[Tensor]) -> Lowered:
        inner = feed._replace(**passed, **sizes)
        return lower_plain(graph, inner, dict(zip(graph.params, values)), for_xla=True)

    checks = [
        check for node in graph.nodes if (check := _input_check(graph, node, feed)) is not None
    ]
    arguments = tf.nest.map_structure(
        _in_this_graph, (passed, [tf.convert_to_tensor(weights[p]) for p in graph.params])
    )
    with tf.control_dependencies(checks):
        lowered: Lowered = compiled(*arguments)
    return lowered


def _in_this_graph(value: Any) -> Any:
    """The gradient of a `tf.cond` loses a tensor that a call into XLA is the first to capture."""
    is_foreign = (
        tf.is_symbolic_tensor(value) and value.graph is not tf.compat.v1.get_default_graph()
    )
    return tf.identity(value) if is_foreign else value


def _input_check(graph: Graph, node: Node, feed: Feed) -> Tensor:
    """XLA clamps a bad index, so one that is an input is checked beforehand."""
    if node.op != "checked":
        return None
    source = graph[node.args[0]]
    while source.op in ("reshape", "spread"):
        source = graph[source.args[0]]
    if source.op != "input":
        return None
    with tf.device("/CPU:0"), scope_of(node):
        index = feed.inputs[source.attrs["position"]]
        if source.rate is Rate.STEP and feed.mask is not None:
            index = zero_unless(flat(feed.mask), flat(index))
        # TensorFlow drops an op whose value nobody reads, but never an assertion.
        return tf.debugging.Assert(tf.reduce_all(checked(index, node.attrs["size"]) >= 0), [0])


def xla_refusal(graph: Graph, node: Node) -> str | None:
    """Why XLA cannot compile `node`, if it cannot."""
    if node.op != "foreign":
        return None
    operands = [graph[arg] for arg in node.args]
    fixed = [n.op == "const" and n.dtype != "float" for n in operands]
    specs = [
        tf.TensorSpec([2, *n.shape], dtype_of(graph, n)) for n, f in zip(operands, fixed) if not f
    ]

    def batched(*free: Tensor) -> Tensor:
        rest = iter(free)
        args = [tf.constant(n.attrs["value"]) if f else next(rest) for n, f in zip(operands, fixed)]
        return node.attrs["function"].batched(args, fixed)

    try:
        with tf.init_scope():
            probe = tf.function(batched, jit_compile=True, autograph=False)
            probe.experimental_get_compiler_ir(*specs)(stage="hlo")
    except (tf.errors.OpError, ValueError, RuntimeError):
        return f"XLA cannot compile {node.attrs['function'].description}"
    return None
