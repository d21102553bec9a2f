"""Which of a user's ranges belongs to which input of a network."""

from collections.abc import Mapping
from typing import Any

from netwright.errors import InputError, listed
from netwright.formats.tables.names import counts_from_zero, misplaced, note_pairing
from netwright.formula.box import Box, make_box
from netwright.network.network import Network


def box_for(network: Network, domain: Mapping[Any, Any]) -> Box:
    """The checked ranges in the order of the network's inputs, under the user's names.

    They go by name if the names are the network's own, in any order. If none is, they go by
    position and the pairing is logged. Names that match in part, or that suggest another order,
    are refused.
    """
    count = len(network.inputs)
    if isinstance(domain, Mapping) and len(domain) != count:
        raise InputError(
            f"the network has {count:,} input{'s' * (count != 1)} ({listed(network.inputs)}) "
            f"but got {len(domain):,} range{'s' * (len(domain) != 1)}; "
            "give one --on NAME=LO:HI for each input, in order"
        )
    box = make_box(domain)
    given, own = list(box), network.inputs
    if set(given) == set(own):
        return {name: box[name] for name in own}
    remedy = f"give the ranges the network's own names, {listed(own)}"
    if set(given) & set(own) and not counts_from_zero(given, own):
        unknown = [name for name in given if name not in own]
        raise InputError(
            f"the ranges name some inputs of the network, but it has no input {listed(unknown)}; "
            f"{remedy}"
        )
    if cause := misplaced(given, own):
        raise InputError(f"ranges with other names go by position, but {cause}; {remedy}")
    note_pairing("ranges", given, own)
    return box
