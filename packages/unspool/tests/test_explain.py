"""`us.explain`: its text, its picture and its page."""

import base64
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import unspool as us
from unspool import t

X = np.zeros((2, 5, 3))
needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


class Cell(us.Net):
    def __init__(self):
        self.W = us.Param(np.zeros((7, 4)))
        self.gain = us.Param(np.ones(4), trainable=False)

    def forward(self, x):
        h = us.state(4)
        h[t] = us.tanh(us.concatenate([x, h[t - 2]]) @ self.W)
        return us.time_sum(self.gain * h)


def table(report, title):
    """The rows of one table of the text, as lists of the cells that are not empty."""
    (block,) = (block for block in str(report).split("\n\n") if block.startswith(title))
    return [re.split(r"\s{2,}", line.strip()) for line in block.splitlines()[2:]]


def texts(svg):
    return [e.text for e in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def test_equations_state_and_weights():
    report = us.explain(us.unroll(Cell(), stateful=True), X)
    first = Cell.forward.__code__.co_firstlineno
    lines = [f"test_explain.py:{first + n}" for n in (2, 3)]
    assert table(report, "Equations") == [
        ["(4,)", "lifted out", "x @ W[...]", lines[0]],
        ["h", "(4,)", "loop 1", "h[t] = us.tanh(us.concatenate([x, h[t - 2]]) @ self.W)", lines[0]],
        ["(4,)", "once a sequence", "return us.time_sum(self.gain * h)", lines[1]],
    ]
    assert table(report, "State, carried from call")[1] == ["h", "(2, 4)", "the last 2 steps"]
    assert table(report, "Weights") == [["W", "(7, 4)", "28", "yes"], ["gain", "(4,)", "4", "no"]]
    assert "Parameters: 32, of which 4 are frozen\nBack end: reference (" in str(report)


def test_layers_that_share_their_lines_are_kept_apart():
    both = us.layers.Bidirectional(us.layers.RNN(4))
    report = us.explain(us.Chain(both, us.layers.Dense(6), us.layers.Dense(2)), X)
    assert "Loops: loop 1, forward in time; loop 2, backward in time" in str(report)
    rows = table(report, "Equations")
    assert [row[:3] for row in rows if "loop" in " ".join(row[2:3])] == [
        ["0.forward_layer.h", "(4,)", "loop 1"],
        ["0.backward_layer.h", "(4,)", "loop 2"],
    ]
    assert [row[0] for row in rows[-4:]] == ["(6,)", "(6,)", "(2,)", "(2,)"]
    assert "h[t + 1]" in report.dot


def test_examples_are_optional_once_it_has_run():
    model = us.unroll1(us.layers.GRU(4, dropout=0.5))
    with pytest.raises(us.ArgumentError, match="example inputs"):
        us.explain(model)
    model(X[:, 0])
    assert "one step a call" in str(us.explain(model))
    assert "us.dropout" in str(us.explain(model))
    assert model.state["step"].tolist() == [1, 1]


def test_a_net_with_no_equations():
    assert "input0 -> output0" in us.explain(us.net(lambda x: x), X).dot


def test_what_leaves_the_native_path():
    def equations(x):
        plain, raw = us.state(3), us.state(3)
        plain[t] = plain[t - 1] + us.op("Erfinv")(x)
        raw[t] = us.op("BesselJ0")(raw[t - 1] + plain)
        return raw

    def leavers(backend):
        report = us.explain(us.tf(us.unroll(us.net(equations)), backend), X)
        assert f"Back end: {backend} (it was asked for)" in str(report)
        return [row[:2] for row in table(report, f"Leaves the {backend} path")]

    assert leavers("native") == [
        ["this op alone", "the TensorFlow op Erfinv has no C form"],
        ["all of loop 2", "the TensorFlow op BesselJ0 has no C form"],
    ]
    assert leavers("xla") == [["all of loop 2", "XLA cannot compile the TensorFlow op BesselJ0"]]


def test_a_net_from_keras_shows_formulas():
    import keras

    model = keras.Sequential([keras.Input((None, 3)), keras.layers.Dense(2, "tanh", name="head")])
    (row,) = table(us.explain(us.keras.from_keras(model)), "Equations")
    assert row == ["head", "(2,)", "all at once", "tanh((x @ kernel + bias))"]


def test_it_needs_no_tensorflow():
    program = """if True:
        import sys, numpy as np, unspool as us
        report = us.explain(us.unroll(us.layers.LSTM(4)), np.zeros((1, 1, 3)))
        assert "loop 1" in str(report) and "loop 1" in report._repr_html_()
        assert "tensorflow" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", program], check=True)


@needs_graphviz
def test_names_stay_text(tmp_path):
    name = '<b>"&amp;\\N\\" ]; }>'
    weight = us.Param(1.0, name=name + "\n\0")

    def equations(x):
        h = us.state(3, name=name)
        h[t] = h[t - 1] * weight + x
        return {name: h}

    report = us.explain(us.net(equations), X)
    report.draw(tmp_path / "net.svg")
    shown = texts((tmp_path / "net.svg").read_bytes())
    assert name in shown
    assert f"output {name}" in shown
    page = report._repr_html_()
    assert "<b>" not in page
    assert "&lt;b&gt;&quot;&amp;amp;" in page
    assert texts(base64.b64decode(re.search('base64,([^"]*)', page)[1])) == shown


@needs_graphviz
def test_draw(tmp_path):
    report = us.explain(Cell(), X)
    report.draw(tmp_path / "net.png")
    assert (tmp_path / "net.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(us.ArgumentError, match="must end in"):
        report.draw(tmp_path / "net.txt")


def test_without_graphviz(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    report = us.explain(Cell(), X)
    with pytest.raises(us.BackendError, match="needs Graphviz"):
        report.draw(tmp_path / "net.svg")
    report.draw(tmp_path / "net.dot")
    assert [file.read_text() for file in tmp_path.iterdir()] == [report.dot]
    assert "<table>" in report._repr_html_()


def test_a_state_keeps_its_name_where_there_is_no_source_text():
    typed = "def leak(x):\n h = us.state(())\n h[t] = us.tanh(h[t - 1] + x)\n return h"
    names = {"us": us, "t": us.t}
    exec(typed, names)  # As at Python's prompt.
    assert " tanh((h[t - 1] + x)) " in str(us.explain(us.net(names["leak"]), np.zeros((1, 2))))
