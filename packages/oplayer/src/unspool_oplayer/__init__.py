"""Any TensorFlow op as a Keras 3 layer, and a loader for Keras 2 files."""
