"""Graphical models with hidden variables and missing data."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from pgmlatent.core.errors import DataError, LimitError, ModelWarning, SpecError
from pgmlatent.data.moments import SampleMoments
from pgmlatent.evidence.comparing import compare
from pgmlatent.evidence.comparison import Comparison
from pgmlatent.evidence.estimation import estimate_evidence
from pgmlatent.evidence.result import Evidence
from pgmlatent.families.cameras.localization import Localization, localize_and_track
from pgmlatent.families.cameras.simulation import simulate_sightings
from pgmlatent.families.causes.model import HiddenCauses
from pgmlatent.families.causes.prior import CausesPrior
from pgmlatent.families.causes.summary import CausesSummary
from pgmlatent.families.conditional_field.model import ConditionalRandomField
from pgmlatent.families.discrete.model import DiscreteNetwork
from pgmlatent.families.factor_analysis.layout import FactorPrior
from pgmlatent.families.factor_analysis.model import FactorAnalysis
from pgmlatent.families.gaussian.model import GaussianNetwork
from pgmlatent.families.gaussian.prior import GaussianPrior
from pgmlatent.families.hidden_markov.model import HiddenMarkovModel
from pgmlatent.families.latent_class import latent_class
from pgmlatent.families.markov_network.model import MarkovNetwork
from pgmlatent.families.mixed.model import BayesianNetwork
from pgmlatent.families.mixture.model import DirichletProcessMixture, GaussianMixture
from pgmlatent.families.state_space.model import StateSpaceModel
from pgmlatent.families.state_space.prior import StateSpacePrior
from pgmlatent.graph import Graph
from pgmlatent.io.fits import load
from pgmlatent.io.networks import read_graph, read_network, write_network
from pgmlatent.io.tables import read_table
from pgmlatent.model.pooling import pool
from pgmlatent.model.results import Fit, VariationalFit
from pgmlatent.priors.normal_wishart import NormalWishartPrior
from pgmlatent.structure.enumeration import bipartite_structures
from pgmlatent.structure.learning import learn_structure
from pgmlatent.structure.posterior.result import StructurePosterior
from pgmlatent.structure.posterior.sampling import sample_structures
from pgmlatent.structure.result import StructureFit

if TYPE_CHECKING:
    from pgmlatent.backend.causes_step import IndianBuffetStep
    from pgmlatent.backend.giw import GInverseWishart
    from pgmlatent.backend.giw_step import GInverseWishartStep

__version__ = version("pgmlatent")

__all__ = [
    "BayesianNetwork",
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
    "SampleMoments",
    "SpecError",
    "StateSpaceModel",
    "StateSpacePrior",
    "StructureFit",
    "StructurePosterior",
    "VariationalFit",
    "bipartite_structures",
    "compare",
    "estimate_evidence",
    "latent_class",
    "learn_structure",
    "load",
    "localize_and_track",
    "pool",
    "read_graph",
    "read_network",
    "read_table",
    "sample_structures",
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
