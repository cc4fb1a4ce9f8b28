"""The public function `learn_structure`, which turns its options into a search plan."""

import math
import time
from collections.abc import Iterable
from typing import Any

import pandas as pd

from pgmlatent.core.errors import SpecError, held_warnings, warn
from pgmlatent.core.interrupts import safely_interrupted
from pgmlatent.core.options import RandomSeed, one_of, positive_number, seed_sequence, whole_number
from pgmlatent.data.checks import check_weights
from pgmlatent.data.columns import Columns
from pgmlatent.evidence.scoring import EvidenceOptions
from pgmlatent.families.mixed.specs import checked_graph
from pgmlatent.graph import Graph
from pgmlatent.graph.graph import Edges
from pgmlatent.structure import mixed, nodes
from pgmlatent.structure.budget import SearchBudget
from pgmlatent.structure.constraints import Constraints
from pgmlatent.structure.discrete import SCORES, DiscreteProblem
from pgmlatent.structure.gaussian import GaussianProblem
from pgmlatent.structure.indexed_graph import IndexedGraph
from pgmlatent.structure.plan import SearchPlan
from pgmlatent.structure.problem import SearchProblem
from pgmlatent.structure.result import StructureFit
from pgmlatent.structure.search import StructureSearch

SEARCH_TREE_SIZE = 100_000

_TARGET_ERROR = 0.75


@safely_interrupted
def learn_structure(
    data: pd.DataFrame,
    *,
    family: str = "discrete",
    columns: str | Iterable[str] | None = None,
    weights: str | None = None,
    score: str = "bic",
    equivalent_sample_size: float = 1.0,
    required: Edges | Graph | None = (),
    forbidden: Edges | Graph | None = (),
    tiers: Iterable[str | Iterable[str]] | None = (),
    max_parents: int | None = None,
    start: Any = None,
    latent: nodes.Latent = (),
    max_latent: int = 0,
    bidirected: bool = False,
    finalists: int | None = None,
    bootstrap: int = 0,
    restarts: int = 1,
    time_budget: float | None = None,
    max_tree_size: int = SEARCH_TREE_SIZE,
    random_seed: RandomSeed = None,
    cores: int | None = None,
    progressbar: bool = True,
    continuous: str | Iterable[str] | None = None,
) -> StructureFit:
    """Learn the graph of a network from a table with blanks, and fit it.

    Parameters
    ----------
    data : DataFrame
        The table, which may have blanks.
    family : {"discrete", "gaussian", "mixed"}, default "discrete"
        The kind of network. "mixed" is a `BayesianNetwork` of tables and continuous nodes, in which
        no edge leads from a continuous node to a discrete one.
    columns : str or iterable of str, optional
        The observed nodes. The default is every column but `weights`.
    weights : str, optional
        The column that counts the copies of each row.
    score : {"bic", "bdeu", "k2"}, default "bic"
        What the search maximises. "bdeu" and "k2" are for discrete data, and are the variational
        bound under those priors.
    equivalent_sample_size : float, default 1.0
        The strength of the BDeu prior.
    required : str, iterable of pairs or Graph, default ()
        Edges that the graph must have.
    forbidden : str, iterable of pairs or Graph, default ()
        Edges that the graph must not have.
    tiers : iterable of str or of iterables of str, default ()
        Groups of nodes in order. No edge leads to an earlier tier.
    max_parents : int, optional
        The most parents that a node may have. By default there is no limit.
    start : Graph, str, model or Fit, optional
        The graph to begin from. By default it has only the required edges.
    latent : str, iterable of str or mapping of str to int, default ()
        The names of hidden nodes, or a mapping from them to their numbers of states.
    max_latent : int, default 0
        The most hidden nodes to add. Each is added only if the evidence for it is clear.
    bidirected : bool, default False
        Whether the errors of Gaussian nodes may be correlated.
    finalists : int, optional
        How many of the best graphs are compared by their evidence. By default up to four are, and
        only if `max_latent` or `bidirected` is given.
    bootstrap : int, default 0
        The number of times to repeat the search on resampled cases, for `edge_support`.
    restarts : int, default 1
        The number of searches. All but the first begin with random edges.
    time_budget : float, optional
        The seconds after which the best graph so far is returned. By default there is no limit.
    max_tree_size : int, default 100000
        The limit on the size of a junction tree. Discrete graphs that need more are skipped.
    random_seed : int, SeedSequence or Generator, optional
        The seed of all random draws.
    cores : int, optional
        The most cores to use. The default is all of them.
    progressbar : bool, default True
        Whether to show progress when the call is slow.
    continuous : str or iterable of str, optional
        The continuous nodes of a mixed network. By default they are the columns of numbers that
        have more than 12 distinct values.

    Returns
    -------
    StructureFit
        The fit of the learned graph, with the record of the search.

    References
    ----------
    Friedman (1997), for structural EM. Teyssier and Koller (2005), for the search over orderings.
    Elidan and others (2000), for the discovery of hidden nodes. Drton, Eichler and Richardson
    (2009), for the fit of bidirected edges.

    Examples
    --------
    >>> table = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "n": [40, 10, 10, 40]})
    >>> learn_structure(table, weights="n", tiers=["a", "b"]).graph.directed
    (('a', 'b'),)
    """
    seconds = math.inf if time_budget is None else positive_number("time_budget", time_budget)
    budget = SearchBudget(time.time() + seconds)
    _check_choices(family, score, bidirected, continuous)
    strength = float(positive_number("equivalent_sample_size", equivalent_sample_size))
    whole_number("max_tree_size", max_tree_size)
    limit = nodes.parent_limit(max_parents)
    n_new = min(whole_number("max_latent", max_latent, 0), nodes.MAX_NODES)

    required_spec = nodes.edges_of(required)
    start_spec = nodes.starting_graph(start)
    table = Columns(data)
    data = table.data
    with held_warnings() as of_columns:
        declared = nodes.declared_nodes(data, columns, weights, latent, [required_spec, start_spec])
    ruled_out = list(nodes.edges_of(forbidden).edges)
    if family == "mixed":
        declared = mixed.with_continuous(declared, table, continuous)
        ruled_out += mixed.edges_into_tables(declared)
        for spec in (required_spec, start_spec):  # This names an edge that a table cannot have.
            checked_graph(
                nodes.with_edges(declared, declared.nodes, [e for e in spec.edges if e[1] == "->"])
            )
    # The nodes are sorted by name, so that the order of the columns changes nothing.
    names = sorted(declared.nodes)
    empty_graph = nodes.with_edges(declared, names)
    constraints = Constraints.of(
        nodes.with_edges(empty_graph, names, required_spec.edges),
        ruled_out,
        tiers,
        limit,
        bidirected=bool(bidirected),
    )
    try:
        start_graph = nodes.with_edges(
            empty_graph, names, [*required_spec.edges, *start_spec.edges]
        )
    except SpecError as error:
        raise SpecError(f"start and required disagree. {error}") from None
    constraints.check(start_graph, "start")
    problem: SearchProblem
    with held_warnings() as of_cells:
        if family == "gaussian":
            problem = GaussianProblem.of(empty_graph, constraints, data, weights)
        elif family == "mixed":
            problem = mixed.MixedProblem.of(empty_graph, constraints, data, weights, max_tree_size)
        else:
            problem = DiscreteProblem.of(
                empty_graph,
                constraints,
                data,
                weights,
                score=score,
                strength=strength,
                tree_size=max_tree_size,
            )
        check_weights(table, names, weights)
    table_warnings = (*of_columns, *of_cells)
    warn(*table_warnings)
    plan = SearchPlan(
        problem,
        IndexedGraph.of(start_graph, names),
        nodes.unused_names(data, empty_graph, n_new),
        budget,
    )
    settings = EvidenceOptions(
        _TARGET_ERROR, random_seed=seed_sequence(random_seed), cores=cores, progressbar=progressbar
    )
    return StructureSearch(plan, data, weights, settings, table_warnings).result(
        order=[*declared.latent, *plan.new_names, *declared.nodes],
        restarts=whole_number("restarts", restarts),
        finalists=None if finalists is None else whole_number("finalists", finalists),
        bootstrap=whole_number("bootstrap", bootstrap, 0),
    )


def _check_choices(family: str, score: str, bidirected: bool, continuous: Any) -> None:
    is_gaussian = one_of("family", family, ("discrete", "gaussian", "mixed")) == "gaussian"
    if continuous is not None and family != "mixed":
        raise SpecError('continuous= needs family="mixed".')
    if one_of("score", score, list(SCORES)) != "bic" and family != "discrete":
        raise SpecError(f'The score {score!r} is for discrete data. Other graphs take "bic".')
    if bidirected and not is_gaussian:
        raise SpecError(
            'Bidirected edges need family="gaussian". In discrete data, max_latent looks for '
            "hidden common causes."
        )
