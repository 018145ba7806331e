"""Runs and trains equations, or any other graph, on TensorFlow."""

from unspool_session._function import Function

__all__ = ["Function"]
