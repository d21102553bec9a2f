"""Units with exact weights, and the one way to lay them out in layers."""
