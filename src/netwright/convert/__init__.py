"""Networks with other activations."""
