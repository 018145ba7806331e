"""Reading a sequence from both ends."""

import unspool_ir as us
from unspool.layers._layer import Layer
from unspool_unroll import flip


class Bidirectional(us.Net):
    """One net run forward in time and one backward, joined on the last axis (Schuster and
    Paliwal 1997).

    Both halves are aligned with the input, so the backward half has seen the whole sequence at
    the first step. It reads the future, and so cannot be streamed.

    Args:
        forward_layer: The net that starts at the first step.
        backward_layer: The net that starts at the last step, written forward like any other. By
            default, a twin of `forward_layer` with first values of its own.

    Example:
        >>> encoder = us.layers.Bidirectional(us.layers.GRU(64))  # (features,) to (128,)
    """

    def __init__(self, forward_layer: us.Net, backward_layer: us.Net | None = None) -> None:
        if backward_layer is None and isinstance(forward_layer, Layer):
            backward_layer = forward_layer._twin()
        if not isinstance(forward_layer, us.Net) or not isinstance(backward_layer, us.Net):
            raise us.KindError(
                "Bidirectional takes one layer of us.layers that has weights, or any two nets: "
                "Bidirectional(MyCell(), MyCell())"
            )
        self.forward_layer, self.backward_layer = forward_layer, backward_layer

    def forward(self, x: us.Signal) -> us.Signal:
        return us.concatenate([self.forward_layer(x), flip(self.backward_layer)(x)], -1)
