"""The examples of the README and the manual run, and give what they say."""

import ast
import inspect
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pgmlatent as pgl
from pgmlatent.cli import main

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
SLOW = (
    "causes.md",
    "gaussian.md",
    "graph-posterior.md",
    "pymc.md",
    "scale-out.md",
    "sem.md",
    "structure.md",
    "unpooled-causes.md",
)
NUMBER = r"-?\d+(?:\.\d+)?"


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", PAGES[page].read_text(), re.M | re.S)
    return [text for tag, text in found if tag == language]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """With the shipped models, and simulated tables for the files that stand for a user's."""
    shutil.copytree(ROOT / "models", tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(200, 4)).repeat([3, 3, 3, 8], axis=1) + rng.normal(size=(200, 17))
    names = [*(f"x{i}" for i in range(1, 10)), *(f"y{i}" for i in range(1, 9))]
    scores = pd.DataFrame(cells + rng.normal(size=(200, 1)), columns=names)
    for name in ("survey", "democracy", "tests"):
        scores.to_csv(f"{name}.csv", index=False)
    scores.to_excel("survey.xlsx", sheet_name="wave 2", index=False)
    (scores.iloc[:50, :6] > 1).to_csv("signs.csv", index_label="patient")
    Path("rival.txt").write_text(f"g [latent]; g -> {{{' '.join(names[:9])}}}")


def stated(line):
    """The value in a line's comment, if that is all of the comment."""
    try:
        return [ast.literal_eval(line.partition("  # ")[2])]
    except (ValueError, SyntaxError):
        return []


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * (page in SLOW))
        for page in PAGES
        if blocks(page, "python")
    ],
)
def test_a_page_runs_from_top_to_bottom(page, capsys):
    source, names = "\n".join(blocks(page, "python")), {}
    for node in ast.parse(source).body:
        line = source.splitlines()[node.end_lineno - 1]
        if isinstance(node, ast.Expr) and stated(line):
            value, (expected,) = eval(ast.unparse(node), names), stated(line)
            assert value == (
                pytest.approx(expected, abs=1e-3) if type(expected) is float else expected
            )
        else:
            exec(compile(ast.Module([node], []), page, "exec"), names)
    for shown in blocks(page, "text"):
        printed = capsys.readouterr().out
        assert re.sub(NUMBER, "", printed).split() == re.sub(NUMBER, "", shown).split()
        # Another processor rounds differently, and anneals elsewhere: four standard errors.
        found, expected = (
            np.array(re.findall(NUMBER, output), float) for output in (printed, shown)
        )
        np.testing.assert_allclose(found, expected, atol=0.15, rtol=3.5e-3)


@pytest.mark.slow
@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize("page", ["README.md", "command-line.md"])
def test_the_commands_run(page):
    commands = re.findall(r"(?:^|uv run )pgmlatent (.*)", "".join(blocks(page, "")), re.M)
    assert {main(shlex.split(command)) for command in commands} == {0}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / (path or page)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings
            ]


def test_every_public_name_has_an_example():
    assert [name for name in pgl.__all__ if ">>>" not in inspect.getdoc(getattr(pgl, name))] == []


def test_every_shipped_model_is_in_the_index():
    index = (ROOT / "models" / "README.md").read_text()
    files = {path.name for path in ROOT.glob("models/*")} - {"README.md"}
    assert set(re.findall(r"^\| `(.*?)`", index, re.M)) == files
