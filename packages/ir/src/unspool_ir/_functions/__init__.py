"""The equation language: what users call, written in terms of the primitives."""
