"""Runs and trains equations, or any other graph, on TensorFlow."""
