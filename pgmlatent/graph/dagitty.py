"""Reading and writing dagitty's syntax."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby, product, takewhile
from typing import TYPE_CHECKING, Any

from pgmlatent.core.errors import SpecError
from pgmlatent.core.parsing import located, parse
from pgmlatent.graph.spec import KINDS, WHOLE_GRAPH, GraphSpec, Key, require_few_edges, value_text

if TYPE_CHECKING:
    from pgmlatent.graph.graph import Graph

_GRAMMAR = r"""
start: _statements
_statements: (chain | setting | ";" | ",")*
chain: _end (MARK _end)* attributes?
_end: NAME | QUOTED | group
group: "{" _statements "}"
setting: NAME "=" _value
attributes: "[" (attribute | "," | ";")* "]"
attribute: NAME ("=" _value)?
_value: VALUE | QUOTED

MARK: /<->|->|<-@|<-|--@|--|@->|@-@|@--/
NAME: /[\w.]+/
VALUE: /[\w.+-]+/
QUOTED: /"(\\[\s\S]|[^"\\])*"/
%ignore /\s+/
%ignore /#[^\n]*/
"""
_WRAPPERS = (*KINDS, "graph", "pag", "digraph")
# Each pair has the patterns of the names and of the values that are written without quotes.
_BARE_IN_DAGITTY = (r"[0-9A-Za-z_.]+", r"-?[0-9A-Za-z_.]+")
_BARE_WHEN_COMPACT = (r"[\w.]+", r"[\w.+-]+")
NO_PAG = "a pag (partial ancestral graph) is not supported. Choose one dag or mag of its class."


def read(text: str) -> GraphSpec:
    """Parse dagitty's syntax into the plain data of a graph."""
    statements: list[Any] = parse(_GRAMMAR, text, what="the graph", error=SpecError).children
    spec = GraphSpec()
    # `dag name { ... }` parses as one or two lone nodes and then a lone group.
    lone = [_lone(statement) for statement in statements]
    for position, word in enumerate(lone):
        if not isinstance(word, str) or word.lower() not in _WRAPPERS:
            continue
        after = lone[position + 1 : position + 3]
        groups = [end for end in takewhile(bool, after) if not isinstance(end, str)]
        if not groups:
            continue
        with at(word):
            if word.lower() == "pag":
                raise SpecError(NO_PAG)
            if word.lower() == "digraph":
                raise SpecError("this is DOT. Read it with Graph.from_dot, or from a .dot file.")
            if position > 0 or groups[0] is not lone[-1]:
                raise SpecError(
                    f"{word} {{ ... }} must enclose the whole graph. A comment needs #."
                )
        spec.kind = word.lower()
        statements = groups[0].children
        break
    _read_statements(spec, statements)
    return spec


def _lone(statement: Any) -> Any:
    """Return the name or the group if that is the whole statement, and otherwise None."""
    return statement.children[0] if len(statement.children) == 1 else None


@contextmanager
def at(token: Any) -> Iterator[None]:
    """Add this token's line and column to any `SpecError` raised inside the block."""
    try:
        yield
    except SpecError as error:
        raise SpecError(f"In the graph, {located(token)}: {error}") from None


def unquoted(token: str) -> str:
    """Return a token's text, in which a backslash at the end of a line joins it to the next."""
    if not token.startswith('"'):
        return str(token)
    return re.sub(r'\\(?:([\\"])|\r?\n)', r"\1", token[1:-1])


def quoted(text: str) -> str:
    return '"' + re.sub(r'([\\"])', r"\\\1", text) + '"'


def _read_statements(spec: GraphSpec, statements: list[Any]) -> list[str]:
    """Add the statements to `spec`, and return the nodes that they name."""
    named = []
    for statement in statements:
        if statement.data == "setting":
            name, value = statement.children
            with at(name):
                spec.set(WHOLE_GRAPH, str(name), unquoted(value))
        else:
            named += _read_chain(spec, statement.children)
    return list(dict.fromkeys(named))


def _read_chain(spec: GraphSpec, parts: list[Any]) -> list[str]:
    """Add a chain such as `a -> {b c} [beta=1]` to `spec`, and return the nodes it names."""
    attributes = parts.pop().children if len(parts) % 2 == 0 else []
    ends = []
    for end in parts[::2]:
        if isinstance(end, str):
            with at(end):
                ends.append([spec.add_node(unquoted(end))])
        else:
            ends.append(_read_statements(spec, end.children))
    keys: list[Key] = [*ends[0]] if len(ends) == 1 else []
    for lefts, mark, rights in zip(ends, parts[1::2], ends[1:], strict=False):
        with at(mark):
            if "@" in mark:
                raise SpecError(NO_PAG)
            require_few_edges(len(lefts) * len(rights))
            keys += [spec.add_edge(a, str(mark), b) for a, b in product(lefts, rights)]
    for key, attribute in product(keys, attributes):
        name, *value = attribute.children
        with at(name):
            spec.set(key, str(name), unquoted(value[0]) if value else True)
    return [node for end in ends for node in end]


def write(graph: "Graph", *, compact: bool = False) -> str:
    """Return text that reads back to an equal graph, with nodes and edges in the same order.

    dagitty reads it too, unless it is `compact`. That form has fewer quotes and more groups, and
    must not change, because checkpoints know a model by it.
    """
    bare_name, bare_value = _BARE_WHEN_COMPACT if compact else _BARE_IN_DAGITTY
    attributes = graph.attributes

    def name(node: str) -> str:
        return _quoted_unless(bare_name, node)

    def bracket(key: Key) -> str:
        entries = [
            name if value is True else f"{name}={_quoted_unless(bare_value, value_text(value))}"
            for name, value in attributes.get(key, {}).items()
            if not (compact and name == "role")
        ]
        return f" [{', '.join(entries)}]" if entries else ""

    mentioned = [node for node in graph.nodes if node in attributes]
    mentioned += [node for left, _, right in graph.edges for node in (left, right)]
    implied = tuple(dict.fromkeys(mentioned)) == graph.nodes
    lines = [f"{key}={quoted(value)}" for key, value in attributes.get(WHOLE_GRAPH, {}).items()]
    lines += [
        name(node) + bracket(node) for node in graph.nodes if node in attributes or not implied
    ]
    for (left, mark, shared), run in groupby(graph.edges, lambda edge: (*edge[:2], bracket(edge))):
        rights = [name(edge[2]) for edge in run]
        # dagitty gives the attributes of a group to its last edge alone.
        if len(rights) > 1 and (compact or not shared):
            rights = ["{" + " ".join(rights) + "}"]
        lines += [f"{name(left)} {mark} {right}{shared}" for right in rights]
    wrapper = graph.kind if graph.kind in KINDS else "graph"
    return "\n".join([wrapper + " {", *("  " + line for line in lines), "}"])


def _quoted_unless(bare: str, text: str) -> str:
    return text if re.fullmatch(bare, text) else quoted(text)
