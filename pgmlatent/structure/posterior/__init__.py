"""The posterior over graphs."""
