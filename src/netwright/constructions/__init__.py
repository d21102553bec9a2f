"""Networks built by hand from mathematics, each with its bound."""
