"""Convolution over time, and convolution and pooling within one step."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import unspool_ir as us
from unspool.layers._layer import Activation, Layer, Seeds, as_activation, as_sizes
from unspool_ir import t
from unspool_ir.compiler import Array, as_int, as_pair

Pair = int | Sequence[int]


def _as_padding(padding: str) -> str:
    if padding not in ("valid", "same"):
        raise us.ArgumentError(f'padding must be "valid" or "same", not {padding!r}')
    return padding


class _Convolution(Layer):
    W: us.Param
    b: us.Param
    kernel_size: tuple[int, ...]
    filters: int
    bias: bool

    def _first_values(self, inputs: int, seeds: Seeds) -> Mapping[str, Array]:
        values = {"W": us.init.glorot((*self.kernel_size, inputs, self.filters), next(seeds))}
        return {**values, "b": np.zeros(self.filters)} if self.bias else values


class Conv1D(_Convolution):
    """Causal dilated convolution over time, `(inputs,)` to `(filters,)` (van den Oord et al. 2016).

    `W` has shape `(kernel_size, inputs, filters)`, oldest step first. Steps before the sequence
    read zero, as with Keras's `padding="causal"`.

    Args:
        *sizes: `(inputs, filters)`, or `(filters)` to take the input size from the first call.
        kernel_size: How many steps it reads, the current one included.
        dilation: The distance between those steps.

    Example:
        >>> tcn = us.Chain(*[us.layers.Conv1D(32, kernel_size=2, dilation=2**k) for k in range(4)])
    """

    def __init__(
        self,
        *sizes: int,
        kernel_size: int,
        dilation: int = 1,
        activation: Activation | str | None = None,
        bias: bool = True,
        dtype: Any = "float32",
        seed: int | None = None,
    ) -> None:
        inputs, self.filters = as_sizes(sizes, self)
        self.kernel_size = (as_int(kernel_size, "kernel_size", minimum=1),)
        self.dilation = as_int(dilation, "dilation", minimum=1)
        self.activation, self.bias = as_activation(activation), bias
        super().__init__(inputs, dtype, seed)

    def forward(self, x: us.Signal) -> us.Signal:
        x = self._fitted(x, ("features",))
        reach = (self.kernel_size[0] - 1) * self.dilation
        window = x[t - reach : t + 1 : self.dilation]
        y = us.reshape(window, -1) @ us.reshape(self.W, (-1, self.filters))
        return self.activation(y + self.b if self.bias else y)


class Conv2D(_Convolution):
    """Convolution of the `(height, width, channels)` image at each step (LeCun et al. 1998).

    `W` has shape `(kernel height, kernel width, channels, filters)`.

    Args:
        *sizes: `(channels, filters)`, or `(filters)` to take the channels from the first call.
        kernel_size: One size for both axes, or one for each; so is `strides`.
        padding: "valid", or "same" for zeros around the image.

    Example:
        >>> conv = us.layers.Conv2D(16, kernel_size=3, padding="same", activation="relu")
    """

    def __init__(
        self,
        *sizes: int,
        kernel_size: Pair,
        strides: Pair = 1,
        padding: str = "valid",
        activation: Activation | str | None = None,
        bias: bool = True,
        dtype: Any = "float32",
        seed: int | None = None,
    ) -> None:
        inputs, self.filters = as_sizes(sizes, self)
        self.kernel_size = as_pair(kernel_size, "kernel_size")
        self.strides, self.padding = as_pair(strides, "strides"), _as_padding(padding)
        self.activation, self.bias = as_activation(activation), bias
        super().__init__(inputs, dtype, seed)

    def forward(self, x: us.Signal) -> us.Signal:
        x = self._fitted(x, ("height", "width", "channels"))
        y = us.conv2d(x, self.W, self.strides, self.padding)
        return self.activation(y + self.b if self.bias else y)


class _Pool(us.Net):
    def __init__(self, size: Pair = 2, *, strides: Pair | None = None, padding: str = "valid"):
        self.size, self.padding = as_pair(size, "size"), _as_padding(padding)
        self.strides = self.size if strides is None else as_pair(strides, "strides")


class MaxPool(_Pool):
    """The largest value in each window of a `(height, width, channels)` image (Weng et al. 1992).

    Args:
        size: One size for both axes, or one for each.
        strides: The distance between windows; by default, `size`.
        padding: "valid", or "same" to let windows overhang the image.

    Example:
        >>> net = us.Chain(us.layers.Conv2D(8, kernel_size=3), us.layers.MaxPool(2))
    """

    def forward(self, x: us.Signal) -> us.Signal:
        return us.max_pool(x, self.size, self.strides, self.padding)


class AvgPool(_Pool):
    """The mean of each window of a `(height, width, channels)` image (LeCun et al. 1998).

    It takes the options of `MaxPool`. What overhangs the image does not count in the mean.

    Example:
        >>> net = us.Chain(us.layers.Conv2D(8, kernel_size=3), us.layers.AvgPool(2))
    """

    def forward(self, x: us.Signal) -> us.Signal:
        return us.avg_pool(x, self.size, self.strides, self.padding)
