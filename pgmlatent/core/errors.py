"""The library's errors and its one warning."""

import difflib
import os
import warnings
from collections.abc import Iterable
from pathlib import Path

_PACKAGE = str(Path(__file__).parents[1]) + os.sep


class SpecError(ValueError):
    """A graph, a model or an option is wrong.

    >>> import pgmlatent as pgl
    >>> pgl.Graph.parse("a -> b -> a")  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    SpecError: The graph has a cycle.
    """


class DataError(ValueError):
    """A table or a file is wrong, or does not suit the model.

    >>> import pandas as pd, pgmlatent as pgl
    >>> pgl.DiscreteNetwork("a").fit(pd.DataFrame({"b": [1]}))  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    DataError: The table has no column 'a'.
    """


class LimitError(ValueError):
    """The request is valid, but past a stated limit on size.

    >>> import pgmlatent as pgl
    >>> pgl.GaussianMixture(1000)  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    LimitError: A mixture has up to 500 components; got 1,000.
    """


class ModelWarning(UserWarning):
    """A result was produced, and there is reason to doubt it.

    >>> with warnings.catch_warnings(action="error", category=ModelWarning):
    ...     warn("Here a doubt stops the script.")  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    ModelWarning: Here a doubt stops the script.
    """


def warn(*messages: str) -> None:
    """Issue each message as a `ModelWarning` that points at the user's own line."""
    for message in messages:
        warnings.warn(message, ModelWarning, skip_file_prefixes=(_PACKAGE,))


def listed(items: Iterable[object], most: int = 8) -> str:
    """Quote the first few items, for a message."""
    quoted = [repr(item) for item in items]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggestion(wrong: object, choices: Iterable[object]) -> str:
    """A sentence that offers the nearest choice, or else lists them."""
    options = {str(choice).casefold(): str(choice) for choice in choices}
    near = difflib.get_close_matches(str(wrong).casefold(), options, n=1)
    if near:
        return f"Did you mean {options[near[0]]!r}?"
    return f"The choices are {listed(options.values(), 12)}." if options else "There are none."
