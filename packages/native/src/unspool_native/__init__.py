"""Compiles scheduled equations to vectorised, threaded C."""
