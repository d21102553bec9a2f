"""Formulas in, networks with proved error bounds out.

`compile` checks its arguments into one `Request`, and hands that to a `Path`. Each path plans on
samples, builds layers, and then proves them; only the last step enters a bound.

- `deep`: ReLU networks of `gadgets`, the usual path.
- `shallow`: one hidden layer with the fewest pieces, in one variable or along several directions.
- `low_rank`: a long formula in few variables, through a sum of products that `deep` builds.
- `narrow`: the least width, at the price of depth. `search` chooses among these four.
- `smooth`: tanh or sigmoid units.
- `sides`, `relative` and `surrogate` reduce a one-sided error, a relative error and a function
  without a formula to requests for the paths above.

`lower` proves how small a network could be.
"""
