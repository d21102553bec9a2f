"""Intervals and jets, to and from the checker's own types for them."""

from netwright.checker import intervals, taylor
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet


def to_checker(value: Interval) -> intervals.Interval:
    return intervals.Interval(value.lo, value.hi)


def from_checker(value: intervals.Interval) -> Interval:
    return Interval(value.lo, value.hi)


def jet_to_checker(jet: Jet) -> taylor.Jet:
    return taylor.Jet([to_checker(term) for term in jet.terms], jet.order)


def jet_from_checker(jet: taylor.Jet) -> Jet:
    return Jet([from_checker(term) for term in jet.terms], jet.order)
