"""The rules that take a formula as it is written to one without branches or singular points."""
