"""Graphical models with hidden variables and missing data."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from pgmlatent.causes.model import HiddenCauses
from pgmlatent.causes.prior import CausesPrior
from pgmlatent.causes.summary import CausesSummary
from pgmlatent.core.errors import DataError, LimitError, ModelWarning, SpecError
from pgmlatent.core.results import Fit, VariationalFit
from pgmlatent.discrete.network import DiscreteNetwork, latent_class
from pgmlatent.evidence.comparing import compare
from pgmlatent.evidence.comparison import Comparison
from pgmlatent.evidence.estimation import estimate_evidence
from pgmlatent.evidence.result import Evidence
from pgmlatent.gaussian.network import GaussianNetwork
from pgmlatent.gaussian.prior import GaussianPrior
from pgmlatent.graph import Graph
from pgmlatent.io.fits import load
from pgmlatent.io.networks import read_graph, read_network, write_network
from pgmlatent.io.tables import read_table
from pgmlatent.mixtures.factors.form import FactorPrior
from pgmlatent.mixtures.factors.model import FactorAnalysis
from pgmlatent.mixtures.normal.model import DirichletProcessMixture, GaussianMixture
from pgmlatent.sequences.cameras.localization import Localization, localize_and_track
from pgmlatent.sequences.cameras.simulation import simulate_sightings
from pgmlatent.sequences.linear.model import StateSpaceModel
from pgmlatent.sequences.markov.model import HiddenMarkovModel
from pgmlatent.sequences.priors import NormalWishartPrior, StateSpacePrior
from pgmlatent.structure.enumeration import bipartite_structures
from pgmlatent.structure.learning import learn_structure
from pgmlatent.structure.result import StructureFit
from pgmlatent.undirected.conditional.model import ConditionalRandomField
from pgmlatent.undirected.markov.model import MarkovNetwork

if TYPE_CHECKING:
    from pgmlatent.backend.causes_step import IndianBuffetStep
    from pgmlatent.backend.giw import GInverseWishart
    from pgmlatent.backend.giw_step import GInverseWishartStep

__version__ = version("pgmlatent")

__all__ = [
    "CausesPrior",
    "CausesSummary",
    "Comparison",
    "ConditionalRandomField",
    "DataError",
    "DirichletProcessMixture",
    "DiscreteNetwork",
    "Evidence",
    "FactorAnalysis",
    "FactorPrior",
    "Fit",
    "GInverseWishart",
    "GInverseWishartStep",
    "GaussianMixture",
    "GaussianNetwork",
    "GaussianPrior",
    "Graph",
    "HiddenCauses",
    "HiddenMarkovModel",
    "IndianBuffetStep",
    "LimitError",
    "Localization",
    "MarkovNetwork",
    "ModelWarning",
    "NormalWishartPrior",
    "SpecError",
    "StateSpaceModel",
    "StateSpacePrior",
    "StructureFit",
    "VariationalFit",
    "bipartite_structures",
    "compare",
    "estimate_evidence",
    "latent_class",
    "learn_structure",
    "load",
    "localize_and_track",
    "read_graph",
    "read_network",
    "read_table",
    "simulate_sightings",
    "write_network",
]

_ON_PYMC = {
    "GInverseWishart": "giw",
    "GInverseWishartStep": "giw_step",
    "IndianBuffetStep": "causes_step",
}


def __getattr__(name: str) -> Any:
    """Importing PyMC takes seconds, so it waits until one of these names is used."""
    if name not in _ON_PYMC:
        raise AttributeError(f"module 'pgmlatent' has no attribute {name!r}")
    return getattr(import_module(f"pgmlatent.backend.{_ON_PYMC[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_ON_PYMC]
