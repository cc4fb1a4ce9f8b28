"""Sets of candidate graphs."""
