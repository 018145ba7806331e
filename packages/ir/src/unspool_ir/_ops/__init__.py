"""The primitives. Importing this package fills the table of ops."""

from unspool_ir._ops import elementwise, leaves, linalg, products, structure, time

__all__ = ["elementwise", "leaves", "linalg", "products", "structure", "time"]
