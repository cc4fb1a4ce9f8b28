"""Conjugate-exponential models of independent rows of numbers."""
