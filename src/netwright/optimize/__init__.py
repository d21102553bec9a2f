"""Networks in solvers, and networks from measured curves."""
