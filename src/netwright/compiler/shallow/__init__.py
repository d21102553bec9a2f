"""Networks of one hidden layer, for formulas of one variable each."""
