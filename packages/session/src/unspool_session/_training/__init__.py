"""The compiled training step: `losses -> objective -> program`, run by a `learner`."""
