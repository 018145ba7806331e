"""Models as files that run without unspool: a SavedModel, a LiteRT file, or plain C.

Each function takes `(model, path, *example_inputs)`, with a model of any kind or a net. The
examples are as for `us.save`; without them, the shapes are those that last ran. An export computes
what the model does with `training=False`, from the weights as they are now. An op that the target
cannot express raises `us.EquationError` before anything is written.
"""

from unspool.export._c import c
from unspool.export._litert import LiteRTReport, litert
from unspool.export._saved_model import saved_model

__all__ = ["LiteRTReport", "c", "litert", "saved_model"]
