"""ONNX Runtime's fused `LSTM` and `GRU` ops."""

import os
from functools import partial
from itertools import cycle

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from conformance.benchmarks.problem import Problem
from conformance.benchmarks.sides import Runner


def variants(case, side):
    if case.work == "stream":
        return {"run": _stream, "bound buffers": _stream_bound}
    return {f"threads={n}": partial(_infer, threads=n) for n in sorted({1, os.cpu_count()})}


def _recurrent(problem: Problem, inputs, outputs):
    """The fused node and its weights."""
    w, units = problem.weights, problem.case.size.units
    is_gru = problem.case.model == "gru"
    gates = (0, 1, 2) if is_gru else (0, 3, 1, 2)  # ONNX orders an LSTM's i, o, f, g.
    order = np.concatenate([np.arange(units) + gate * units for gate in gates])
    biases = np.concatenate([w["b"][order], w.get("bh", 0 * w["b"])[order]])
    constants = {"W": w["W"].T[None, order], "R": w["U"].T[None, order], "B": biases[None]}
    node = helper.make_node(
        problem.case.model.upper(),
        [inputs[0], *constants, *inputs[1:]],
        outputs,
        hidden_size=units,
        **({"linear_before_reset": 1} if is_gru else {}),
    )
    return node, constants


def _session(nodes, constants, inputs, outputs, threads):
    def declared(shapes):
        return [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes.items()]

    tensors = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "contest", declared(inputs), declared(outputs), tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def _infer(problem: Problem, threads: int) -> Runner:
    # The op is time-major on the CPU. NumPy turns its result round without a copy.
    batch, steps, _, units = problem.case.size
    node, constants = _recurrent(problem, ["time_major"], ["y"])
    nodes = [helper.make_node("Transpose", ["x"], ["time_major"], perm=[1, 0, 2]), node]
    outputs = {"y": (steps, 1, batch, units)}
    session = _session(nodes, constants, {"x": problem.x.shape}, outputs, threads)
    return Runner(lambda: session.run(["y"], {"x": problem.x})[0][:, 0].swapaxes(0, 1))


def _step_session(problem: Problem):
    shape = (1, len(problem.x), problem.case.size.units)
    node, constants = _recurrent(problem, ["x", "", "h", "c"], ["", "new_h", "new_c"])
    inputs = {"x": (1, *problem.x.shape), "h": shape, "c": shape}
    return _session([node], constants, inputs, {"new_h": shape, "new_c": shape}, 1), shape


def _stream(problem: Problem) -> Runner:
    session, shape = _step_session(problem)
    x, h, c = problem.x[None], np.zeros(shape, np.float32), np.zeros(shape, np.float32)

    def call():
        nonlocal h, c
        h, c = session.run(["new_h", "new_c"], {"x": x, "h": h, "c": c})
        return h[0]

    return Runner(call)


def _stream_bound(problem: Problem) -> Runner:
    """Two bindings take turns, each writing the state that the other reads."""
    session, shape = _step_session(problem)
    frame, states = np.zeros_like(problem.x[None]), np.zeros((2, 2, *shape), np.float32)
    view, turns = onnxruntime.OrtValue.ortvalue_from_numpy, []
    for old, new in (states, states[::-1]):
        binding = session.io_binding()
        for name, array in zip(("x", "h", "c"), (frame, *old)):
            binding.bind_ortvalue_input(name, view(array))
        for name, array in zip(("new_h", "new_c"), new):
            binding.bind_ortvalue_output(name, view(array))
        turns.append((binding, new[0, 0]))
    turn = cycle(turns)

    def call():
        binding, output = next(turn)
        frame[0] = problem.x
        session.run_with_iobinding(binding)
        return output.copy()

    return Runner(call)
