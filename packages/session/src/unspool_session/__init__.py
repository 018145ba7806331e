"""Runs and trains equations, or any other graph, on TensorFlow."""

from unspool_session._backend import tf
from unspool_session._function import Function
from unspool_session._trainer import Trainer

__all__ = ["Function", "Trainer", "tf"]
