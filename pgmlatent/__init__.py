"""Graphical models with hidden variables and missing data."""

from importlib.metadata import version

from pgmlatent.core.errors import DataError, LimitError, ModelWarning, SpecError
from pgmlatent.core.results import Fit, VariationalFit
from pgmlatent.discrete.network import DiscreteNetwork, latent_class
from pgmlatent.evidence.result import Evidence
from pgmlatent.graph import Graph

__version__ = version("pgmlatent")

__all__ = [
    "DataError",
    "DiscreteNetwork",
    "Evidence",
    "Fit",
    "Graph",
    "LimitError",
    "ModelWarning",
    "SpecError",
    "VariationalFit",
    "latent_class",
]
