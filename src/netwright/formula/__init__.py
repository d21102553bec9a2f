"""Expression graphs, their parser, boxes, and rigorous enclosures."""
