"""Run a model on symbolic tensors, to find the layers that compute it."""
