"""Marginal likelihoods, for any family, and the comparison of models by them."""
