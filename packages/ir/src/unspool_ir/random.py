"""Random draws in equations. One `seed=` gives the same draws on every back end."""

from unspool_ir._functions.random import bernoulli, categorical, normal, uniform

__all__ = ["bernoulli", "categorical", "normal", "uniform"]
