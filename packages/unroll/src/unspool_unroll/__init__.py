"""Schedules equations into loops, and runs them by the sequence or by the step."""

from unspool_unroll._flip import flip
from unspool_unroll._models import SeqModel, Stateful, stateless, unroll, unroll1

__all__ = ["SeqModel", "Stateful", "flip", "stateless", "unroll", "unroll1"]
