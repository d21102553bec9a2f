"""Functions without a formula: sample them into a surrogate, which is then compiled."""
