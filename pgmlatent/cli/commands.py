"""The commands."""

from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pgmlatent.cli import inputs, options, outputs
from pgmlatent.core.errors import SpecError
from pgmlatent.core.restarts import DEFAULT_MAX_ITER
from pgmlatent.discrete.junction_tree import DEFAULT_MAX_TREE_SIZE
from pgmlatent.discrete.network import DiscreteNetwork
from pgmlatent.evidence import comparing
from pgmlatent.evidence.scoring import Settings

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"pgmlatent {version('pgmlatent')}")
        raise typer.Exit


@app.callback()
def _program(_: Annotated[bool, Option("--version", callback=_show_version)] = False) -> None:
    """Graphical models with hidden variables and missing data."""


@app.command()
@options.reading_a_table
def fit(
    table: options.Table,
    *,
    models: options.Models = None,
    classes: options.Classes = None,
    estimate: Annotated[str, Option(help="ml, or map for the posterior mode.")] = "ml",
    concentration: options.Strength = 1.0,
    restarts: options.Restarts = None,
    max_iter: options.MaxIter = DEFAULT_MAX_ITER,
    max_tree_size: options.TreeSize = DEFAULT_MAX_TREE_SIZE,
    seed: options.Seed = None,
    as_json: options.Json = False,
    out: Annotated[Path | None, options.out_option(outputs.FIT_SUFFIXES)] = None,
) -> None:
    """Fit one model by EM."""
    outputs.check_destination(out, outputs.FIT_SUFFIXES, [table.path, *(models or ())])
    graph, *others = inputs.named_graphs(table, models, classes).values()
    if others:
        raise SpecError("fit takes one model. Rank several with compare.")
    result = DiscreteNetwork(graph, concentration=concentration, max_tree_size=max_tree_size).fit(
        table.data,
        weights=table.weights,
        estimate=estimate,
        restarts=restarts,
        max_iter=max_iter,
        random_seed=seed,
    )
    outputs.of_fit(result).deliver(as_json, out)


@app.command()
@options.reading_a_table
def compare(
    table: options.Table,
    *,
    models: options.Models = None,
    classes: options.Classes = None,
    methods: Annotated[str | None, Option(help="The scores to compute, such as bic,vb.")] = None,
    target_error: Annotated[
        float, Option(help="The standard error to reach.")
    ] = Settings.target_error,
    time_budget: Annotated[
        float, Option(help="The most seconds for one score.")
    ] = Settings.time_budget,
    shortlist: Annotated[
        int, Option(help="How many models to anneal.")
    ] = comparing.DEFAULT_SHORTLIST,
    concentration: options.Strength = 1.0,
    restarts: options.Restarts = None,
    max_iter: options.MaxIter = DEFAULT_MAX_ITER,
    max_tree_size: options.TreeSize = DEFAULT_MAX_TREE_SIZE,
    seed: options.Seed = None,
    as_json: options.Json = False,
    out: Annotated[Path | None, options.out_option(outputs.COMPARE_SUFFIXES)] = None,
) -> None:
    """Rank models by their evidence. Repeat --model for each."""
    outputs.check_destination(out, outputs.COMPARE_SUFFIXES, [table.path, *(models or ())])
    networks = {
        name: DiscreteNetwork(graph, concentration=concentration, max_tree_size=max_tree_size)
        for name, graph in inputs.named_graphs(table, models, classes).items()
    }
    result = comparing.compare(
        networks,
        table.data,
        methods=None if methods is None else methods.replace(",", " ").split(),
        weights=table.weights,
        shortlist=shortlist,
        target_error=target_error,
        time_budget=time_budget,
        restarts=restarts,
        max_iter=max_iter,
        random_seed=seed,
    )
    outputs.of_comparison(result).deliver(as_json, out)


@app.command()
def query(
    model: Annotated[Path, Argument(help="A saved fit (.nc), or a BIF, XMLBIF or Hugin file.")],
    nodes: Annotated[list[str], Argument(help="The nodes to ask about.")],
    *,
    given: Annotated[options.Words, Option(help="NODE=STATE, seen. Repeat it for more.")] = None,
    do: Annotated[options.Words, Option(help="NODE=STATE, set by intervention.")] = None,
    max_tree_size: options.TreeSize = DEFAULT_MAX_TREE_SIZE,
    as_json: options.Json = False,
    out: Annotated[Path | None, options.out_option(outputs.QUERY_SUFFIXES)] = None,
) -> None:
    """Print the joint distribution of some nodes, given others."""
    outputs.check_destination(out, outputs.QUERY_SUFFIXES, [model])
    source = inputs.fitted_network(model)
    network = DiscreteNetwork(source.graph, tables=source.tables, max_tree_size=max_tree_size)
    seen, forced = inputs.assignments(given, network), inputs.assignments(do, network)
    answer = network.do(forced).query(nodes, seen)
    outputs.of_query(answer, seen, forced).deliver(as_json, out)
