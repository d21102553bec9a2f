"""Every way in which units are laid out in a chain of layers.

- `layout` and `assembly`: the checker's circuits of exact weights, carried and stored.
- `chain`: ReLU layers that are already laid out, stored with bounds.
- `schedule`: functions of one variable, for smooth units, which carry nothing exactly.
- `wiring`: finished networks and step units in float64, with no bound.
- `algebra`: whole networks composed, stacked and padded, on all of Rⁿ.
"""
