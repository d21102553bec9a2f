"""Circuits of exact units, and the gadgets that add to them, each with its lemma."""
