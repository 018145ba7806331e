"""Compiles scheduled equations to vectorised, threaded C."""

from unspool_native._backend import native

__all__ = ["native"]
