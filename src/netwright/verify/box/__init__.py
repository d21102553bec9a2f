"""Branch and bound over the box of inputs, in compiled affine arithmetic."""
