"""Write a sequence model as equations; train, stream and export it."""
