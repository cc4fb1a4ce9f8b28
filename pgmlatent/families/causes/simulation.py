"""Simulation of new cases, from given links or from drawn ones."""

from collections.abc import Collection, Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from pgmlatent.core.arrays import Flags
from pgmlatent.core.errors import LimitError, SpecError, listed
from pgmlatent.core.options import as_names, whole_number
from pgmlatent.data.columns import as_frame, is_table
from pgmlatent.families.causes.draws import HYPERPARAMETERS, CauseDraws, Causes
from pgmlatent.families.causes.pooled.state import ALPHA
from pgmlatent.families.causes.prior import CausesHyperparameters, draw_links
from pgmlatent.families.causes.signs import sign_names
from pgmlatent.graph import Graph, as_graph
from pgmlatent.inference.traces import MOST_VALUES


def cause_names(count: int, signs: Collection[str]) -> list[str]:
    """Return cause_1, cause_2, ..., with more underscores if a sign has such a name."""
    stem = "cause_"
    while any(f"{stem}{i + 1}" in signs for i in range(count)):
        stem += "_"
    return [f"{stem}{i + 1}" for i in range(count)]


def simulate(
    n: int,
    hyperparameters: CausesHyperparameters,
    signs: int | Iterable[str] | None,
    links: Any,
    latent: bool,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Simulate `n` cases, drawing from the prior whatever is not given."""
    names = None if signs is None else _named(signs)
    values = hyperparameters.draw(rng)
    if links is None:
        if names is None:
            raise SpecError("Say what to simulate: pass signs=, links= or posterior=.")
        links = draw_links(values[ALPHA], len(names), hyperparameters.is_pooled, rng).T
    table = _link_table(links, names)
    _require_room(n, sum(table.shape))
    causes = hyperparameters.with_rates(table.to_numpy(np.uint8).T, values, rng)
    cells, activations = _cases(n, causes, rng)
    result = pd.DataFrame(cells.T, columns=table.index, dtype=np.int8)
    if latent:
        result = result.join(pd.DataFrame(activations.T, columns=table.columns, dtype=np.int8))
    result.attrs = _described(causes, table)
    return result


def _described(causes: Causes, table: pd.DataFrame) -> dict[str, Any]:
    """Return the links and the rates under the names in `table`, as plain Python objects."""
    links = {cause: list(table.index[table[cause]]) for cause in table}
    if causes.is_pooled:
        return {"links": links} | {name: float(getattr(causes, name)) for name in HYPERPARAMETERS}
    strengths = pd.DataFrame(causes.strength.T, table.index, table.columns)
    return {
        "links": links,
        "alpha": float(causes.alpha),
        "strength": {cause: strengths[cause][signs].to_dict() for cause, signs in links.items()},
        "leak": pd.Series(causes.leak, table.index).to_dict(),
        "activity": pd.Series(causes.activity, table.columns).to_dict(),
    }


def simulate_from_posterior(n: int, draws: CauseDraws, rng: np.random.Generator) -> pd.DataFrame:
    """Simulate each case from a separately chosen posterior draw."""
    _require_room(n, len(draws.signs))
    chosen, counts = np.unique(rng.integers(len(draws), size=n), return_counts=True)
    parts = [_cases(*task, rng)[0].T for task in zip(counts, draws.at(chosen), strict=True)]
    cells = rng.permutation(np.vstack([np.zeros((0, len(draws.signs))), *parts]))
    return pd.DataFrame(cells.astype(np.int8), columns=list(draws.signs))


def _cases(n: int, causes: Causes, rng: np.random.Generator) -> tuple[Flags, Flags]:
    """Draw the signs (signs, cases) and the activations (causes, cases) of `n` cases."""
    activations = rng.random((len(causes.links), n)) < causes.activities[:, None]
    probabilities = causes.presence(activations)
    return rng.random(probabilities.shape) < probabilities, activations


def _require_room(n: int, width: int) -> None:
    if n * width > MOST_VALUES:
        raise LimitError(f"A simulation has at most {MOST_VALUES:,} cells, its causes' included.")


def _named(signs: int | Iterable[str]) -> tuple[str, ...]:
    if isinstance(signs, Integral | float):
        return tuple(f"sign_{i + 1}" for i in range(whole_number("signs", signs)))
    return sign_names(signs)  # type: ignore[arg-type]


def _link_table(links: Any, signs: tuple[str, ...] | None) -> pd.DataFrame:
    """Return the links as booleans, with a row for each sign and a column for each cause."""
    if isinstance(links, Graph | str):
        graph = as_graph(links)
        signs = signs or tuple(node for node in graph.nodes if node not in graph.latent)
        links = _children_of_causes(graph)
    if is_table(links):
        links = as_frame(links)
    if isinstance(links, Mapping):
        children = {cause: as_names(names) for cause, names in links.items()}
        named = list(dict.fromkeys(sign for names in children.values() for sign in names))
        links = pd.DataFrame(
            {c: [s in names for s in named] for c, names in children.items()}, named
        )
    if {*getattr(links, "dims", ())} == {"sign", "cause"}:
        links = pd.DataFrame(
            links.transpose("sign", "cause").values, as_names(links["sign"].values)
        )
    cells = np.asarray(links, dtype=object)
    if cells.ndim != 2 or not all(cell in (0, 1) for cell in cells.flat):
        raise SpecError(
            "links must be a graph, a dict of each cause's signs, or a table of 0 and 1 with a row "
            "for each sign and a column for each cause."
        )
    rows, causes = (
        None if isinstance(labels, pd.RangeIndex) else as_names(labels)
        for labels in pd.DataFrame(links).axes
    )
    if rows is None:
        rows = signs or _named(len(cells))
    elif rows:
        rows = sign_names(rows)
    causes = causes or tuple(cause_names(cells.shape[1], signs or rows))
    signs = sign_names(signs or rows)
    if len(rows) != len(cells):
        raise SpecError(f"links has {len(cells)} rows, but there are {len(rows)} signs.")
    if unknown := sorted({*rows} - {*signs}):
        raise SpecError(f"links has {listed(unknown)}, which the signs do not include.")
    if len({*causes, *signs}) < len(causes) + len(signs):
        raise SpecError("Each cause in links needs a name that no sign or other cause has.")
    return pd.DataFrame(cells.astype(bool), rows, causes).reindex(signs, fill_value=False)


def _children_of_causes(graph: Graph) -> dict[str, tuple[str, ...]]:
    for left, mark, right in graph.edges:
        if mark != "->" or left not in graph.latent or right in graph.latent:
            raise SpecError(
                f"Every edge must go from a [latent] cause to a sign, unlike {left} {mark} {right}."
            )
    return {cause: graph.children(cause) for cause in graph.latent}
