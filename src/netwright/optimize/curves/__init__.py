"""The fewest straight pieces through the rows of a measured curve."""
