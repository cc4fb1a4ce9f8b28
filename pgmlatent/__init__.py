"""Graphical models with hidden variables and missing data."""

from importlib.metadata import version

from pgmlatent.core.errors import DataError, LimitError, ModelWarning, SpecError
from pgmlatent.core.results import Fit, VariationalFit
from pgmlatent.discrete.network import DiscreteNetwork, latent_class
from pgmlatent.evidence.comparing import compare
from pgmlatent.evidence.comparison import Comparison
from pgmlatent.evidence.estimation import estimate_evidence
from pgmlatent.evidence.result import Evidence
from pgmlatent.graph import Graph
from pgmlatent.io.fits import load
from pgmlatent.io.networks import read_graph, read_network, write_network
from pgmlatent.io.tables import read_table
from pgmlatent.structure.enumeration import bipartite_structures

__version__ = version("pgmlatent")

__all__ = [
    "Comparison",
    "DataError",
    "DiscreteNetwork",
    "Evidence",
    "Fit",
    "Graph",
    "LimitError",
    "ModelWarning",
    "SpecError",
    "VariationalFit",
    "bipartite_structures",
    "compare",
    "estimate_evidence",
    "latent_class",
    "load",
    "read_graph",
    "read_network",
    "read_table",
    "write_network",
]
