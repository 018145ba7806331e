"""Runs each kind of export in its own runtime, in a process that has no unspool."""
