"""Graphs: their text syntax, separation, projection and drawing."""

from pgmlatent.graph.graph import Graph, as_graph

__all__ = ["Graph", "as_graph"]
