"""Keras both ways: a net as a Keras layer, and a Keras model as a net."""

from unspool.keras._convert import from_keras
from unspool.keras._layer import Layer

__all__ = ["Layer", "from_keras"]
