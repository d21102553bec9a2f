"""Until its importers have moved to `relaxation`."""

from netwright.verify.bounds.relaxation import RelaxedLayer, relaxed_layers

Link, links_of = RelaxedLayer, relaxed_layers
