"""Files that hold networks and tables."""
