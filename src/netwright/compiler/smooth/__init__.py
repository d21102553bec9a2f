"""Networks whose hidden units are all tanh, or all sigmoid."""
