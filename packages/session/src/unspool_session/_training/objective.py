"""One graph that holds a net, its loss and its metrics, and another that adds the gradients."""

import functools
import operator
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import unspool_ir as ir
from unspool_ir import ArgumentError, EquationError, KindError, Param, ShapeError, Signal
from unspool_ir.compiler import (
    Builder,
    Graph,
    Interface,
    Rate,
    Spec,
    Traced,
    Tree,
    apply,
    cast,
    check_cycles,
    copy_into,
    current_builder,
    finish,
    flatten,
    index_of,
    loss_gradient_graph,
    new_input,
    rate_of,
    reshaped,
    specialise,
    spread,
    without_gradient_marks,
)
from unspool_session._training.losses import Measure, same_but_for_trailing_one
from unspool_session._training.targets import Signature
from unspool_unroll.compiler import optimise


class Term(NamedTuple):
    """One mean, over steps or over sequences. The loss is the sum of the terms named "loss"."""

    name: str
    rate: Rate


@dataclass(frozen=True, eq=False)
class Objective:
    """A net and its measures, for one set of shapes.

    Attributes:
        graph: From the net's inputs, the targets, the weight and, for each of `rates`, one over
            the count in the whole batch, to the loss and then each of `terms`. Since the counts
            are fed, the outputs for parts of a batch add up to those for all of it.
    """

    graph: Graph
    terms: tuple[Term, ...]
    rates: tuple[Rate, ...]
    is_random: bool

    def for_mode(self, training: bool, stateful: bool) -> Graph:
        return optimise(specialise(self.graph, training=training, stateful=stateful))


def objective_of(traced: Traced, signature: Signature, measures: Sequence[Measure]) -> Objective:
    builder = Builder(root=sys._getframe())
    try:
        with builder:
            objective = _traced(traced, signature, measures)
        check_cycles(objective.graph)
    except BaseException:
        for undo in reversed(builder.undo):
            undo()
        raise
    return objective


def _traced(traced: Traced, signature: Signature, measures: Sequence[Measure]) -> Objective:
    graph, builder = traced.graph, current_builder()
    copies = copy_into(graph)
    builder.places = 1 + max(
        (n.attrs["number"] for n in graph.nodes if n.op == "place"), default=-1
    )
    inputs = [copies[at] for at in graph.inputs]

    def added(name: str, spec: Spec) -> Signal:
        inputs.append(new_input(len(inputs), spec))
        builder.name(index_of(inputs[-1]), name)
        return inputs[-1]

    outputs = [copies[at] for at in graph.outputs]
    target = signature.tree.build(map(added, signature.tree.paths("y"), signature.targets))
    weight = None if signature.weight is None else added("weight", signature.weight)
    named = [
        (name, _averaged(value, weight))
        for measure in measures
        for name, value in _values(measure, traced.results, outputs, target, weight)
    ]
    terms = tuple(Term(name, rate_of(value)) for name, value in named)
    rates = tuple(sorted({term.rate for term in terms}))
    scales = {rate: added("scale", Spec((), "float", Rate.SHARED)) for rate in rates}
    means = [apply("total", value) * scales[rate_of(value)] for _, value in named]
    loss = functools.reduce(operator.add, (m for m, t in zip(means, terms) if t.name == "loss"))
    whole = finish(graph, copies, inputs, [loss, *means])
    return Objective(whole, terms, rates, "seed" in whole.ops)


def _values(
    measure: Measure, results: Tree, outputs: list[Signal], target: Any, weight: Signal | None
) -> Iterator[tuple[str, Signal]]:
    """Each value that `measure` averages, and its name."""
    found: list[tuple[str, Any]] = []
    if measure.equations is not None:
        values, tree = flatten(_called(measure, results.build(outputs), target))
        found = list(zip(tree.paths(), values))
    else:
        given = measure.comparisons
        each = [given] * len(outputs) if callable(given) else results.take(given, measure.name)
        targets = results.take(target, "y")
        for path, compare, output, leaf in zip(results.paths(), each, outputs, targets):
            if not isinstance(leaf, Signal | None) or not (compare is None or callable(compare)):
                raise KindError("the net has one output here, so give one target and one loss")
            if compare is not None and leaf is not None:
                found.append((path, compare(output, _without_ignored_classes(leaf, weight))))
    if not found:
        raise ArgumentError(f"{measure.name} has nothing to compare. Pass a target y")
    for path, value in found:
        is_whole = measure.name == "loss" or len(found) == 1
        yield measure.name if is_whole else f"{measure.name}.{path}", value


def _called(measure: Measure, prediction: Any, target: Any) -> Any:
    assert measure.equations is not None
    if not Interface(measure.equations).accepts(2):
        raise KindError(f"the equations of {measure.name} must take (prediction, target)")
    try:
        result = measure.equations(prediction, target)
    except KindError as error:
        error.reason += (
            "\n(A loss written with Keras's or TensorFlow's ops takes (y_true, y_pred).)"
        )
        raise
    if result is None:
        raise EquationError(f"the equations of {measure.name} return nothing. Return a signal")
    return result


def _without_ignored_classes(target: Signal, weight: Signal | None) -> Signal:
    """An integer has no NaN, so a missing class is often -1: zero weight blocks that too."""
    if weight is None or target.dtype != "int" or rate_of(weight) > rate_of(target):
        return target
    if same_but_for_trailing_one(weight.shape, target.shape):
        return ir.where(reshaped(weight, target.shape) != 0, target, 0)
    return ir.where(ir.any(weight != 0), target, 0)


def _averaged(value: Any, weight: Signal | None) -> Signal:
    """The weighted mean over features."""
    loss = spread(cast(value, "float"), Rate.SEQUENCE)
    if weight is None:
        return ir.mean(loss)
    if rate_of(weight) > rate_of(loss):
        raise ShapeError("this loss has one value a sequence, so weight must have shape (batch,)")
    if weight.size > 1 and not same_but_for_trailing_one(weight.shape, loss.shape):
        raise ShapeError(
            f"weight has features of shape {weight.shape}, but the loss has {loss.shape}. "
            "Give one weight for each step, or one for each element of the loss"
        )
    weight = reshaped(weight, loss.shape if weight.size > 1 else ())
    return ir.mean(ir.where(weight != 0, loss, 0.0) * weight)


def scoring_graph(graph: Graph) -> Graph:
    """The terms of an objective's graph."""
    with Builder():
        copies = copy_into(graph)
        inputs, outputs = ([copies[at] for at in side] for side in (graph.inputs, graph.outputs))
        return without_gradient_marks(finish(graph, copies, inputs, outputs[1:]))


def learning_graph(graph: Graph, params: Sequence[Param]) -> Graph:
    """The terms, the gradients, and last a number that is finite only if loss and gradients are."""
    whole = loss_gradient_graph(graph, params)
    with Builder():
        copies = copy_into(whole)
        inputs, outputs = ([copies[at] for at in side] for side in (whole.inputs, whole.outputs))
        # `x * 0` would do as well, but TensorFlow folds that to zero.
        zeros = [ir.sum(x - x) for x in (outputs[0], *outputs[len(graph.outputs) :])]
        return finish(whole, copies, inputs, [*outputs[1:], functools.reduce(operator.add, zeros)])
