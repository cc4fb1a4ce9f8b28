"""The public function `sample_structures`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from pgmlatent.core.errors import LimitError, SpecError, held_warnings, listed, warn
from pgmlatent.core.interrupts import safely_interrupted
from pgmlatent.core.options import (
    RandomSeed,
    one_of,
    positive_number,
    seed_sequence,
    true_or_false,
    whole_number,
)
from pgmlatent.core.parallel import Workers
from pgmlatent.data.checks import check_weights
from pgmlatent.data.columns import Columns
from pgmlatent.graph import Graph
from pgmlatent.graph.graph import Edges
from pgmlatent.inference.sampling import SamplingOptions
from pgmlatent.inference.traces import require_room
from pgmlatent.structure import nodes
from pgmlatent.structure.constraints import Constraints
from pgmlatent.structure.posterior import relabelling
from pgmlatent.structure.posterior.chains import (
    GraphChain,
    GraphSampler,
    sample_graphs,
    searched_graph,
)
from pgmlatent.structure.posterior.diagnostics import disagreement_warnings
from pgmlatent.structure.posterior.discrete import DiscreteTarget
from pgmlatent.structure.posterior.gaussian import GaussianTarget
from pgmlatent.structure.posterior.result import StructurePosterior
from pgmlatent.structure.posterior.target import GraphTarget

_MOST_CELLS_OF_GRAPHS = 1_000_000_000
_MOST_TEMPERATURES = 100
_LEAST_STRENGTH, _MOST_STRENGTH = 1e-3, 1e6
_FAMILY_OF_SCORE = {"bdeu": "discrete", "k2": "discrete", "bge": "gaussian"}


@safely_interrupted
def sample_structures(
    data: pd.DataFrame,
    *,
    family: str | None = None,
    columns: str | Iterable[str] | None = None,
    weights: str | None = None,
    score: str = "auto",
    equivalent_sample_size: float | None = None,
    standardize: bool = True,
    edge_odds: float | None = None,
    required: Edges | Graph | None = (),
    forbidden: Edges | Graph | None = (),
    tiers: Iterable[str | Iterable[str]] | None = (),
    max_parents: int | None = None,
    latent: nodes.Latent = (),
    draws: int = 1000,
    tune: int = 1000,
    chains: int = 4,
    thin: int | None = None,
    temperatures: int | None = None,
    random_seed: RandomSeed = None,
    cores: int | None = None,
    progressbar: bool = True,
) -> StructurePosterior:
    """Sample the posterior over directed acyclic graphs, from a table with blanks.

    Parameters
    ----------
    data : DataFrame
        The table, which may have blanks.
    family : {"discrete", "gaussian"}, optional
        The kind of network. The default is "discrete", unless the score is "bge".
    columns : str or iterable of str, optional
        The observed nodes. The default is every column but `weights`.
    weights : str, optional
        The column that counts the copies of each row.
    score : {"auto", "bdeu", "k2", "bge"}, default "auto"
        The marginal likelihood, which says what prior the parameters have. "bdeu" and "k2" are for
        discrete data, and "bge" for Gaussian data. For discrete data, "auto" is BDeu with an
        equivalent sample size that is learned, from a log-uniform prior between 1 and 100.
    equivalent_sample_size : float, optional
        The strength of BDeu's or BGe's prior. The default is 1, unless it is learned.
    standardize : bool, default True
        Whether BGe's prior is on standardised columns, so that their units make no difference.
    edge_odds : float, optional
        A graph's prior is in proportion to `edge_odds ** edges`, so 1 makes it uniform. The default
        is 1 / nodes, which favours sparse graphs.
    required : str, iterable of pairs or Graph, default ()
        Edges that every graph has.
    forbidden : str, iterable of pairs or Graph, default ()
        Edges that no graph has.
    tiers : iterable of str or of iterables of str, default ()
        Groups of nodes in order. No edge leads to an earlier tier.
    max_parents : int, optional
        The most parents that a node may have. By default there is no limit.
    latent : str, iterable of str or mapping of str to int, default ()
        The names of hidden nodes, or a mapping from them to their numbers of states.
    draws : int, default 1000
        The number of graphs that each chain keeps.
    tune : int, default 1000
        The number of sweeps that each chain discards first.
    chains : int, default 4
        The number of chains.
    thin : int, optional
        The number of sweeps for each draw. The default grows with the number of nodes, and is
        lower for a large table.
    temperatures : int, optional
        The number of temperatures in each chain's parallel tempering, where 1 means none. By
        default there is none, but chains that disagree by over 0.5 are run again with it, if under
        5% of the cells are blank.
    random_seed : int, SeedSequence or Generator, optional
        The seed of all random draws.
    cores : int, optional
        The most cores to use. The default is all of them.
    progressbar : bool, default True
        Whether to show progress when the call is slow.

    Returns
    -------
    StructurePosterior
        The sampled graphs, the probabilities of their edges, and predictions averaged over them.

    Warns
    -----
    ModelWarning
        If the chains disagree about an edge.

    References
    ----------
    Heckerman, Geiger and Chickering (1995), for BDeu. Kuipers, Moffa and Heckerman (2014), for BGe.
    Tanner and Wong (1987), for data augmentation. Kong, Liu and Wong (1994), for sequential
    imputation.

    Examples
    --------
    >>> table = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "n": [40, 10, 10, 40]})
    >>> found = sample_structures(table, weights="n", tiers=["a", "b"], random_seed=0)
    >>> float(found.edge_probability.loc["a", "b"].round(2))
    1.0
    """
    score, strength = _checked_score(family, score, equivalent_sample_size)
    true_or_false("standardize", standardize)
    workers = Workers(cores, progressbar)
    options = SamplingOptions(
        seed_sequence(random_seed), workers, "gibbs", draws, tune, chains, thin
    )
    if temperatures is not None and whole_number("temperatures", temperatures) > _MOST_TEMPERATURES:
        raise LimitError(f"There may be {_MOST_TEMPERATURES} temperatures; got {temperatures:,}.")
    required_spec = nodes.edges_of(required)
    if any(mark == "<->" for _, mark, _ in required_spec.edges):
        raise SpecError("The sampled graphs are directed. Name a common cause in latent instead.")
    table = Columns(data)
    data = table.data
    with held_warnings() as notes:
        declared = nodes.declared_nodes(data, columns, weights, latent, [required_spec])
        # The nodes are sorted by name, so that the order of the columns changes nothing.
        names = sorted(declared.nodes)
        require_room(options.chains * options.draws * len(names) ** 2, _MOST_CELLS_OF_GRAPHS)
        empty_graph = nodes.with_edges(declared, names)
        constraints = Constraints.of(
            nodes.with_edges(declared, names, required_spec.edges),
            nodes.edges_of(forbidden).edges,
            tiers,
            nodes.parent_limit(max_parents),
            bidirected=False,
        )
        odds = 1 / len(names) if edge_odds is None else positive_number("edge_odds", edge_odds)
        given = (empty_graph, constraints, odds, data, weights)
        target: GraphTarget
        if score == "bge":
            target = GaussianTarget.of(*given, strength or 1.0, standardize=standardize)
        else:
            target = DiscreteTarget.of(*given, 0.0 if score == "k2" else strength)
        check_weights(table, names, weights)
    warn(*notes)
    searched = searched_graph(target, data, weights, options.seed.spawn(1)[0])
    sampler, runs = sample_graphs(target, searched, options, temperatures)
    found = _gathered(sampler, runs, options.seed, declared.nodes, score, strength)
    return replace(found, notes=(*notes, *found.notes))


def _checked_score(
    family: str | None, score: str, equivalent_sample_size: float | None
) -> tuple[str, float | None]:
    """Return the score, and its equivalent sample size, which is None if it has no fixed one."""
    if family == "mixed":
        raise SpecError(
            'The graphs of mixed tables cannot be sampled. Use learn_structure with family="mixed" '
            "and bootstrap, or bin the measurements with pandas.cut."
        )
    if family is not None:
        one_of("family", family, ("discrete", "gaussian"))
    is_automatic = one_of("score", score, ("auto", *_FAMILY_OF_SCORE)) == "auto"
    if is_automatic:
        score = "bge" if family == "gaussian" else "bdeu"
    if family not in (None, _FAMILY_OF_SCORE[score]):
        raise SpecError(f"The score {score!r} is for {_FAMILY_OF_SCORE[score]} data, not {family}.")
    if equivalent_sample_size is None:
        return score, None if score == "k2" or (is_automatic and score == "bdeu") else 1.0
    if score == "k2":
        raise SpecError(
            'The score "k2" has no equivalent_sample_size. Use "bdeu", or leave it out.'
        )
    strength = positive_number("equivalent_sample_size", equivalent_sample_size)
    if not _LEAST_STRENGTH <= strength <= _MOST_STRENGTH:
        raise SpecError(
            f"equivalent_sample_size must be from {_LEAST_STRENGTH} to {_MOST_STRENGTH:,.0f}; got "
            f"{equivalent_sample_size!r}."
        )
    return score, strength


def _gathered(
    sampler: GraphSampler,
    runs: Sequence[GraphChain],
    seed: np.random.SeedSequence,
    order: tuple[str, ...],
    score: str,
    strength: float | None,
) -> StructurePosterior:
    """Gather the chains in a result whose nodes are in this order."""
    target = sampler.target
    names = target.empty_graph.nodes
    arrows = np.array([run.arrows for run in runs])
    networks = target.networks(
        target.empty_graph,
        arrows[:, sampler.kept].reshape(-1, len(names), len(names)),
        [record for run in runs for record in run.parameters],
        {"chain": list(range(len(runs))), "draw": list(sampler.kept)},
        int(seed.generate_state(1)[0]),
    )
    notes = []
    if not len(target.weights):
        notes.append("The table has no values, so this is the prior.")
    else:
        for group in relabelling.interchangeable(target):
            relabelling.relabel(arrows.reshape(-1, len(names), len(names)), group)
            notes.append(
                f"The hidden {listed(names[node] for node in group)} can trade places, so each "
                "draw names them by their neighbours."
            )
    places = [names.index(node) for node in order]
    arrows = arrows[..., places, :][..., places]
    warnings = disagreement_warnings(arrows, order)
    warn(*warnings)
    return StructurePosterior(
        score_name=score,
        equivalent_sample_size=strength,
        edge_odds=target.edge_odds,
        n_rows=float(target.weights.sum()),
        thin=sampler.thin,
        temperatures=sampler.temperatures,
        notes=(*warnings, *notes),
        _empty_graph=nodes.with_edges(target.empty_graph, order),
        _allowed=target.constraints.arrows[np.ix_(places, places)],
        _arrows=arrows,
        _values={name: np.array([run.values[name] for run in runs]) for name in runs[0].values},
        _networks=networks,
    )
