"""Candidate graphs: enumerating them, and searching among them."""
