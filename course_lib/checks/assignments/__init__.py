"""One module for each assignment. A reference makes the mistakes that its `slips` name."""
