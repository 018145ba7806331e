"""Any TensorFlow op as a Keras 3 layer, and a loader for Keras 2 files.

Importing this package registers its layers with Keras, so import it before you load a `.keras`
file that holds them.
"""

from unspool_oplayer._allowed import is_pure_op
from unspool_oplayer._legacy import load_legacy_model, upgrade
from unspool_oplayer._lift import lift
from unspool_oplayer._op_layer import OpLayer

__all__ = ["OpLayer", "is_pure_op", "lift", "load_legacy_model", "upgrade"]
