"""A package, so that no stray `tests` among the installed ones is imported in its place."""
