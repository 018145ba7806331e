"""LiteRT: its fused LSTM op, and the cell unrolled into ops that XNNPACK runs.

The models are written directly, because the converter gives a Keras 3 layer a slower `WHILE`
loop, and takes long over an unrolled one.
"""

import os
from functools import partial

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from conformance.benchmarks.cells import CELLS
from conformance.benchmarks.problem import Problem
from conformance.benchmarks.sides import Runner

_MOST_UNROLLED_STEPS = 100


def variants(case, side):
    if case.work == "stream":
        return {"fused": partial(_fused, threads=1), "ops": _stream}
    ways = {"fused": _fused} if case.model == "lstm" else {}
    if case.size.steps <= _MOST_UNROLLED_STEPS:
        ways["unrolled"] = _unrolled
    return {
        f"{name}, threads={n}": partial(build, threads=n)
        for name, build in ways.items()
        for n in sorted({1, os.cpu_count()})
    }


class _Tensor:
    def __init__(self, graph, shape, data=None, variable=False):
        self.graph, self.shape, self.index = graph, tuple(shape), len(graph.tensors)
        tensor = schema.TensorT()
        tensor.shape, tensor.isVariable, tensor.name = list(shape), variable, f"t{self.index}"
        if data is not None:
            buffer = schema.BufferT()
            buffer.data = np.frombuffer(data.tobytes(), np.uint8)
            tensor.buffer = len(graph.buffers)
            tensor.type = getattr(schema.TensorType, data.dtype.name.upper())
            graph.buffers.append(buffer)
        graph.tensors.append(tensor)

    def __add__(self, other):
        return self.graph.op("ADD", [self, other], [self.shape], "AddOptions")[0]

    def __sub__(self, other):
        return self.graph.op("SUB", [self, other], [self.shape], "SubOptions")[0]

    def __mul__(self, other):
        return self.graph.op("MUL", [self, other], [self.shape], "MulOptions")[0]

    def __matmul__(self, transposed):
        return self.graph.dense(self, transposed, None)


class _Graph:
    """Records ops. It is also the `xp` that a cell is traced with."""

    def __init__(self):
        self.tensors, self.buffers, self.ops, self.codes = [], [schema.BufferT()], [], {}

    def constant(self, value):
        return _Tensor(self, np.shape(value), np.asarray(value))

    def op(self, name, inputs, shapes, options=None, **fields):
        outputs = [_Tensor(self, shape) for shape in shapes]
        op = schema.OperatorT()
        op.opcodeIndex = self.codes.setdefault(name, len(self.codes))
        op.inputs = [-1 if tensor is None else tensor.index for tensor in inputs]
        op.outputs = [tensor.index for tensor in outputs]
        if options:
            op.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            op.builtinOptions = getattr(schema, options + "T")()
            vars(op.builtinOptions).update(fields)
        self.ops.append(op)
        return outputs

    def sigmoid(self, x):
        return self.op("LOGISTIC", [x], [x.shape])[0]

    def tanh(self, x):
        return self.op("TANH", [x], [x.shape])[0]

    def dense(self, x, transposed, bias):
        shape = (x.shape[0], transposed.shape[0])
        return self.op("FULLY_CONNECTED", [x, transposed, bias], [shape], "FullyConnectedOptions")[
            0
        ]

    def split(self, x, count, axis):
        shapes = [(x.shape[0], x.shape[1] // count)] * count
        inputs = [self.constant(np.int32(1)), x]
        return self.op("SPLIT", inputs, shapes, "SplitOptions", numSplits=count)

    def interpreter(self, inputs, outputs, threads):
        subgraph, model = schema.SubGraphT(), schema.ModelT()
        subgraph.tensors, subgraph.operators = self.tensors, self.ops
        subgraph.inputs, subgraph.outputs = ([x.index for x in xs] for xs in (inputs, outputs))
        model.version, model.subgraphs, model.buffers = 3, [subgraph], self.buffers
        model.operatorCodes = [schema.OperatorCodeT() for _ in self.codes]
        for code, name in zip(model.operatorCodes, self.codes):
            code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, name)
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        interpreter = Interpreter(model_content=bytes(builder.Output()), num_threads=threads)
        interpreter.allocate_tensors()
        return interpreter


def _cell(graph, problem: Problem):
    """A function from the state and one step's input to the new state and the output."""
    w = {name: graph.constant(value.T) for name, value in problem.weights.items()}
    step = CELLS[problem.case.model].step
    return lambda state, x: step(graph, w, state, graph.dense(x, w["W"], w["b"]))


def _fused(problem: Problem, threads: int) -> Runner:
    graph, (batch, steps, inputs, units) = _Graph(), problem.case.size
    x = _Tensor(graph, (steps, batch, inputs))
    matrices_x, matrices_h, biases = (
        [graph.constant(gate) for gate in np.split(problem.weights[name].T, 4)] for name in "WUb"
    )
    state = [_Tensor(graph, (batch, units), variable=True) for _ in range(2)]
    (y,) = graph.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        # The gaps are for peepholes, a projection and layer normalisation.
        [x, *matrices_x, *matrices_h, *[None] * 3, *biases, None, None, *state, *[None] * 4],
        [(steps, batch, units)],
        "UnidirectionalSequenceLSTMOptions",
        fusedActivationFunction=schema.ActivationFunctionType.TANH,
        timeMajor=True,  # Otherwise it runs one row at a time.
    )
    interpreter = graph.interpreter([x], [y], threads)
    write = interpreter.tensor(x.index)

    def infer():
        interpreter.reset_all_variables()
        write()[:] = problem.x.swapaxes(0, 1)
        interpreter.invoke()
        return interpreter.get_tensor(y.index).swapaxes(0, 1)

    def stream():
        write()[0] = problem.x
        interpreter.invoke()
        return interpreter.get_tensor(y.index)[0]

    return Runner(stream if problem.case.work == "stream" else infer)


def _unrolled(problem: Problem, threads: int) -> Runner:
    graph, (batch, steps, inputs, units) = _Graph(), problem.case.size
    step, frames = _cell(graph, problem), [_Tensor(graph, (batch, inputs)) for _ in range(steps)]
    shapes = CELLS[problem.case.model].state_shapes(units)
    state = [graph.constant(np.zeros((batch, *shape), np.float32)) for shape in shapes]
    x, outputs = _Tensor(graph, (steps * batch, inputs)), []
    for index in range(steps):
        where = [graph.constant(np.int32(pair)) for pair in ([index * batch, 0], [batch, inputs])]
        (frames[index],) = graph.op("SLICE", [x, *where], [(batch, inputs)], "SliceOptions")
        state, output = step(state, frames[index])
        outputs.append(output)
    (y,) = graph.op(
        "CONCATENATION", outputs, [(steps * batch, units)], "ConcatenationOptions", axis=0
    )
    interpreter = graph.interpreter([x], [y], threads)
    write = interpreter.tensor(x.index)

    def call():
        write().reshape(steps, batch, inputs)[:] = problem.x.swapaxes(0, 1)
        interpreter.invoke()
        return interpreter.get_tensor(y.index).reshape(steps, batch, units).swapaxes(0, 1)

    return Runner(call)


def _stream(problem: Problem) -> Runner:
    graph, (batch, _, inputs, units) = _Graph(), problem.case.size
    x, h, c = (_Tensor(graph, (batch, width)) for width in (inputs, units, units))
    (new_h, new_c), _ = _cell(graph, problem)((h, c), x)
    interpreter = graph.interpreter([x, h, c], [new_h, new_c], 1)
    write, read = interpreter.set_tensor, interpreter.get_tensor
    hidden = memory = np.zeros((batch, units), np.float32)

    def call():
        nonlocal hidden, memory
        write(x.index, problem.x)
        write(h.index, hidden)
        write(c.index, memory)
        interpreter.invoke()
        hidden, memory = read(new_h.index), read(new_c.index)
        return hidden

    return Runner(call)
