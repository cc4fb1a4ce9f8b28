"""Reading and writing networks and graphs as files."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pgmlatent.core.errors import DataError, LimitError, SpecError, listed
from pgmlatent.families.discrete.junction_tree import DEFAULT_MAX_TREE_SIZE
from pgmlatent.families.discrete.model import DiscreteNetwork
from pgmlatent.graph import Graph
from pgmlatent.graph.graph import in_either_syntax
from pgmlatent.graph.lavaan_syntax import is_lavaan
from pgmlatent.io import bif, foreign_networks, hugin, netica, xdsl, xmlbif
from pgmlatent.io.declarations import Declarations, assemble
from pgmlatent.io.text import FilePath, read_text, write_text
from pgmlatent.io.xml_trees import parse_xml

_XML_SUFFIXES = (".xml", ".xmlbif", ".bifxml")
DOT_SUFFIXES = (".dot", ".gv")
WRITERS = {".bif": bif.write, **dict.fromkeys(_XML_SUFFIXES, xmlbif.write), ".xdsl": xdsl.write}
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def _read_xml(text: str) -> Declarations:
    root = parse_xml(text)
    return xdsl.read(root) if root.tag == "SMILE" else xmlbif.read(root)


READERS: dict[str, Callable[[str], Declarations]] = {
    ".bif": bif.read,
    **dict.fromkeys((*_XML_SUFFIXES, ".xdsl"), _read_xml),
    ".net": hugin.read,
    **dict.fromkeys((".dne", ".dnet"), netica.read),
}


def read_network(path: FilePath, *, max_tree_size: int = DEFAULT_MAX_TREE_SIZE) -> DiscreteNetwork:
    """Read a discrete network and its tables from a file.

    Parameters
    ----------
    path : str or path-like
        A file of BIF (.bif), XMLBIF (.xml, .xmlbif, .bifxml), Hugin (.net), GeNIe (.xdsl) or
        Netica (.dne, .dnet).
    max_tree_size : int, default 10000000
        The most table entries that exact inference in the network may use.

    Returns
    -------
    DiscreteNetwork
        The network. Rounding in a row's sum is divided out.

    Raises
    ------
    DataError
        If the file has any other fault.

    Examples
    --------
    >>> write_network(DiscreteNetwork("coin", tables={"coin": [0.3, 0.7]}), "coin.xml")
    >>> read_network("coin.xml").tables["coin"].values
    array([0.3, 0.7])
    """
    suffix = Path(path).suffix.lower()
    if suffix not in READERS:
        raise DataError(
            foreign_networks.advice(path)
            or f"{path}: the name of a network file ends in one of {listed(READERS, len(READERS))}."
        )
    text = _read_lines(path)
    read = _read_xml if text.lstrip().startswith("<") else READERS[suffix]  # Weka's .bif is XML.
    with _naming(path, DataError):
        graph, tables = assemble(*read(text))
    return DiscreteNetwork(graph, tables=tables, max_tree_size=max_tree_size)


def write_network(network: DiscreteNetwork, path: FilePath) -> None:
    """Write a discrete network's states, tables and latent marks to a file.

    `read_network` gives back the same names and, to the last bit, the same probabilities.

    Parameters
    ----------
    network : DiscreteNetwork
        A network that has its tables, and no covariates.
    path : str or path-like
        The file, whose suffix chooses BIF (.bif), XMLBIF (.xml, .xmlbif, .bifxml) or GeNIe's
        XDSL (.xdsl).

    Examples
    --------
    >>> write_network(DiscreteNetwork("coin", tables={"coin": [0.3, 0.7]}), "coin.bif")
    >>> "table 0.3, 0.7;" in Path("coin.bif").read_text()
    True
    """
    if not isinstance(network, DiscreteNetwork):
        raise SpecError(
            f"Expected a DiscreteNetwork, such as a fit's .model; got {type(network).__name__}."
        )
    suffix = Path(path).suffix.lower()
    if suffix not in WRITERS:
        raise SpecError(f"Cannot write {path}: its name must end in one of {listed(WRITERS)}.")
    layout, flat = network._require_parameters()
    if covariates := network.graph.covariates:
        raise SpecError(
            f"A network file needs a table for every node, and a covariate has none: "
            f"{listed(covariates)}. Fit without [covariate], or keep the fit with fit.save(path)."
        )
    for node, states in layout.states.items():
        for name in filter(_CONTROL_CHARACTER.search, (node, *states)):
            raise SpecError(
                f"A network file cannot hold the control character in {name!r}, in node {node!r}. "
                "Rename it."
            )
    write_text(WRITERS[suffix](layout, flat), path)


def read_graph(path: FilePath) -> Graph:
    """Read a graph from a file.

    Parameters
    ----------
    path : str or path-like
        A file of DOT (.dot, .gv), or with any other suffix of dagitty's or lavaan's syntax.

    Returns
    -------
    Graph
        The graph.

    Examples
    --------
    >>> _ = Path("model.lav").write_text("f =~ x1 + x2 + x3")
    >>> read_graph("model.lav").latent
    ('f',)
    """
    return read_graph_file(path)[0]


def read_graph_file(path: FilePath, **lavaan_options: Any) -> tuple[Graph, bool]:
    """Return the graph in a file, and whether it is in lavaan's syntax."""
    suffix = Path(path).suffix.lower()
    if suffix in READERS:
        raise SpecError(f"{path} is named as a network file. Use read_network(path).graph.")
    advice = foreign_networks.advice(path)
    if advice is None or not Path(path).expanduser().exists():
        return _read_graph_text(path, **lavaan_options)
    # A graph's text may have any suffix. Another program's file can parse too, as lone nodes.
    with suppress(DataError, SpecError, LimitError):
        graph, is_gaussian = _read_graph_text(path, **lavaan_options)
        if graph.edges:
            return graph, is_gaussian
    raise SpecError(advice)


def _read_graph_text(path: FilePath, **lavaan_options: Any) -> tuple[Graph, bool]:
    text = _read_lines(path)
    is_dot = Path(path).suffix.lower() in DOT_SUFFIXES
    with _naming(path, SpecError):
        graph = in_either_syntax(Graph.from_dot(text) if is_dot else text, **lavaan_options)
        if not graph.nodes:
            raise SpecError("The graph has no nodes.")
    return graph, not is_dot and is_lavaan(text)


def _read_lines(path: FilePath) -> str:
    """Read a file with its line ends made into newlines, which are what ends a comment."""
    return re.sub(r"\r\n?", "\n", read_text(path))


@contextmanager
def _naming(path: FilePath, error: type[ValueError]) -> Iterator[None]:
    """Put the path before the message of any error inside the block, and raise it as `error`."""
    try:
        yield
    except (DataError, SpecError) as fault:
        raise error(f"{path}: {fault}") from None
    except LimitError as fault:
        raise LimitError(f"{path}: {fault}") from None
