"""One module for each framework. Only a worker process imports one.

A module's `variants(case, side)` maps names to the ways that the side might best do the case.
Each is a function from a `Problem` to a `Runner`; the fastest stands for the side.
"""

from collections.abc import Callable
from typing import NamedTuple


class Runner(NamedTuple):
    """A case, ready to run.

    Attributes:
        call: Does the work once on NumPy inputs, to the end. Returns the loss or the output.
        weights: Reads the trained weights, named and laid out as the problem's are.
        sample: Given seconds, returns times of single steps, where `call` cannot be timed.
        enter: Sets what the whole process shares, before each turn.
    """

    call: Callable
    weights: Callable | None = None
    sample: Callable | None = None
    enter: Callable = lambda: None
