"""Guards limit how many flagged pods go in a cycle, and when."""
