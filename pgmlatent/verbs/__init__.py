"""The verbs of every family whose parameters are one flat vector, written once."""
