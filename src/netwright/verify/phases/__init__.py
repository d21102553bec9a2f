"""Branch and bound on the phases of units, for networks of many inputs."""
