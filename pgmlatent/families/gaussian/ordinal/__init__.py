"""Ordinal nodes: their least-squares fit, their sampler and their evidence."""
