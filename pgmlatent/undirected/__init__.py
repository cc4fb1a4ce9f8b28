"""Products of potentials, normalised by a partition function."""
