"""From a formula to a network with a proved error bound."""
