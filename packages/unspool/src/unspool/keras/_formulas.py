"""TensorFlow's elementwise ops, as equations."""

from collections.abc import Callable
from typing import Any

import unspool_ir as us
from unspool._raw_op import op as raw_op

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _elu(x: us.Signal, alpha: float = 1.0) -> us.Signal:
    return us.where(x > 0, x, alpha * us.expm1(x))


_FORMULAS: dict[str, Callable[..., us.Signal]] = {
    "Abs": us.abs,
    "Acos": us.arccos,
    "Acosh": us.arccosh,
    "Add": us.add,
    "AddN": lambda first, *rest: sum(rest, first),
    "AddV2": us.add,
    "Asin": us.arcsin,
    "Asinh": us.arcsinh,
    "Atan": us.arctan,
    "Atan2": us.arctan2,
    "Atanh": us.arctanh,
    "Ceil": us.ceil,
    "ClipByValue": us.clip,
    "Cos": us.cos,
    "Cosh": us.cosh,
    "DivNoNan": lambda a, b: us.where(b == 0, 0.0, a / b),
    "Elu": _elu,
    "Equal": us.equal,
    "Erf": us.erf,
    "Erfc": us.erfc,
    "Exp": us.exp,
    "Expm1": us.expm1,
    "Floor": us.floor,
    "FloorDiv": us.floor_divide,
    "FloorMod": us.mod,
    "Greater": us.greater,
    "GreaterEqual": us.greater_equal,
    "Inv": lambda x: 1 / x,
    "IsFinite": us.isfinite,
    "IsInf": lambda x: ~(us.isfinite(x) | us.isnan(x)),
    "IsNan": us.isnan,
    "Less": us.less,
    "LessEqual": us.less_equal,
    "Lgamma": us.lgamma,
    "Log": us.log,
    "Log1p": us.log1p,
    "LogicalAnd": us.logical_and,
    "LogicalNot": us.logical_not,
    "LogicalOr": us.logical_or,
    "Maximum": us.maximum,
    "Minimum": us.minimum,
    "Mul": us.multiply,
    "MulNoNan": lambda a, b: us.where(b == 0, 0.0, a * b),
    "Neg": us.negative,
    "NotEqual": us.not_equal,
    "OnesLike": lambda x: us.ones(x.shape, x.dtype),
    "Pow": us.power,
    "RealDiv": us.divide,
    "Reciprocal": lambda x: 1 / x,
    "Relu": us.relu,
    "Relu6": lambda x: us.minimum(6, us.relu(x)),
    "Rint": us.round,
    "Round": us.round,
    "Rsqrt": lambda x: 1 / us.sqrt(x),
    "SelectV2": us.where,
    "Selu": lambda x: _SELU_SCALE * _elu(x, _SELU_ALPHA),
    "Sigmoid": us.sigmoid,
    "Sign": us.sign,
    "Sin": us.sin,
    "Sinh": us.sinh,
    "Softplus": us.softplus,
    "Softsign": lambda x: x / (1 + us.abs(x)),
    "Sqrt": us.sqrt,
    "Square": us.square,
    "SquaredDifference": lambda a, b: us.square(a - b),
    "StopGradient": us.stop_gradient,
    "Sub": us.subtract,
    "Tan": us.tan,
    "Tanh": us.tanh,
    "Xdivy": lambda a, b: us.where(a == 0, 0.0, a / b),
    "Xlog1py": lambda a, b: us.where(a == 0, 0.0, a * us.log1p(b)),
    "Xlogy": lambda a, b: us.where(a == 0, 0.0, a * us.log(b)),
    "ZerosLike": lambda x: us.zeros(x.shape, x.dtype),
}
# These have no equation of their own, so they stay TensorFlow ops.
_RAW = frozenset(
    {f"Bessel{kind}{order}" for kind in "IJKY" for order in ("0", "1")}
    | {f"Bessel{kind}{order}e" for kind in "IK" for order in ("0", "1")}
    | {"Betainc", "Dawsn", "Digamma", "Erfinv", "Expint", "FresnelCos", "FresnelSin", "Igamma"}
    | {"Igammac", "Ndtri", "Polygamma", "Spence", "Zeta"}
    | {"BitwiseAnd", "BitwiseOr", "BitwiseXor", "Div", "Mod", "TruncateDiv", "TruncateMod"}
)


def formula_of(op: Any) -> Callable[..., us.Signal] | None:
    """The function of signals for a `tf.Operation`, if it is elementwise."""
    if op.type == "LeakyRelu":
        return lambda x: us.where(x > 0, x, op.get_attr("alpha") * x)
    if op.type == "BiasAdd" and op.get_attr("data_format") == b"NHWC":
        return us.add
    if op.type == "Select" and op.inputs[0].shape.rank in (0, op.inputs[1].shape.rank):
        return us.where
    return raw_op(op.type) if op.type in _RAW else _FORMULAS.get(op.type)
