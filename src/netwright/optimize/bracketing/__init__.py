"""The steps that close a bracket on a global minimum."""
