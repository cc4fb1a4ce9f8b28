"""Arithmetic on labels, as in `ab := a*b`. It is parsed, and never run as code."""

import graphlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgmlatent.core.errors import SpecError, listed, suggestion
from pgmlatent.core.parsing import parse

RULES = r"""
!sum: product (("+" | "-") product)*
!product: signed (("*" | "/") signed)*
!signed: ("+" | "-")* power
!power: atom (("^" | "**") exponent)?
!exponent: ("+" | "-")? atom
!atom: NAME | UNSIGNED | NAME? "(" sum ")"

NAME: /([^\W\d]|\.(?!\d))[\w.]*/
UNSIGNED: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?(?![\w.])/
%ignore /\s+/
"""
"""The grammar of an expression, which has the precedence of R's operators."""

FUNCTIONS = ("sqrt", "exp", "log", "abs", "tanh")
_DEFINITIONS = 'start: (definition | ";")*\ndefinition: NAME ":=" sum' + RULES


@dataclass(frozen=True)
class Expression:
    """The parse tree of a `sum`."""

    tree: Any

    def __post_init__(self) -> None:
        for atom in self.tree.find_data("atom"):
            name = atom.children[0]
            if len(atom.children) == 4 and name not in FUNCTIONS:
                raise SpecError(
                    f"The function {name}() is not supported. The functions are "
                    f"{listed(FUNCTIONS)}."
                )

    @property
    def names(self) -> tuple[str, ...]:
        """The labels that the expression uses."""
        tokens = (a.children[0] for a in self.tree.find_data("atom") if len(a.children) == 1)
        return tuple(dict.fromkeys(str(token) for token in tokens if token.type == "NAME"))

    def text(self) -> str:
        """Write the expression without spaces."""
        return "".join(self.tree.scan_values(lambda token: True))

    def value(self, values: Mapping[str, Any], xp: Any = np) -> Any:
        """Evaluate it for arrays of values. `xp` is NumPy or `pytensor.tensor`."""
        with np.errstate(all="ignore"):
            return _value(self.tree, values, xp)


def read_definitions(text: str) -> dict[str, Expression]:
    """Parse statements such as "ab := a*b; total := c + ab"."""
    definitions: dict[str, Expression] = {}
    tree: Any = parse(_DEFINITIONS, text, what="the defined parameters", error=SpecError)
    for name, expression in (statement.children for statement in tree.children):
        if name in definitions:
            raise SpecError(f"The parameter {str(name)!r} is defined twice.")
        definitions[str(name)] = Expression(expression)
    return definitions


def write_definitions(definitions: Mapping[str, Expression]) -> str:
    return "; ".join(f"{name} := {value.text()}" for name, value in definitions.items())


def evaluation_order(definitions: Mapping[str, Expression], labels: set[str]) -> list[str]:
    """Check that each definition can be computed, and order them so that each follows its terms."""
    for name, expression in definitions.items():
        if name in labels:
            raise SpecError(f"{name!r} is both a label and a defined parameter. Rename one.")
        for term in expression.names:
            if term not in labels and term not in definitions:
                raise SpecError(
                    f"The definition of {name!r} uses {term!r}, but no parameter has that label. "
                    f"{suggestion(term, [*sorted(labels), *definitions])}"
                )
    terms = {n: [t for t in e.names if t in definitions] for n, e in definitions.items()}
    try:
        return list(graphlib.TopologicalSorter(terms).static_order())
    except graphlib.CycleError as error:
        raise SpecError(f"The definition of {error.args[1][0]!r} depends on itself.") from None


def _value(tree: Any, values: Mapping[str, Any], xp: Any) -> Any:
    first, *rest = parts = tree.children
    if tree.data == "atom":
        if not rest:
            return values[first] if first.type == "NAME" else np.float64(first)
        inner = _value(parts[-2], values, xp)
        return inner if first == "(" else getattr(xp, first)(inner)
    if tree.data in ("signed", "exponent"):
        return (-1) ** parts.count("-") * _value(parts[-1], values, xp)
    result = _value(first, values, xp)
    for operator, operand in zip(rest[::2], rest[1::2], strict=True):
        value = _value(operand, values, xp)
        if operator == "+":
            result = result + value
        elif operator == "-":
            result = result - value
        elif operator == "*":
            result = result * value
        elif operator == "/":
            result = result / value
        else:
            result = result**value
    return result
