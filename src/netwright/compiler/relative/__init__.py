"""Networks whose error is bounded in proportion to the value of their formula."""
