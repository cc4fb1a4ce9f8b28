import os
import subprocess
import sys

import numba
import pytest

from pgmlatent.cli import main
from pgmlatent.core import progress
from pgmlatent.core.interrupts import safely_interrupted

AFTERWARDS = """
from pgmlatent.core.compiled import compile_timer
from tests.families import FAMILIES
family = FAMILIES["factors"]
family.model.fit(family.data)
family.model.sample(family.data, draws=20, tune=20)
print(compile_timer.seconds)
"""


@pytest.mark.slow
def test_a_warmed_family_compiles_nothing_for_another_table(tmp_path, pytestconfig):
    options = {"env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, "cwd": pytestconfig.rootpath}
    warm = "from pgmlatent.cli import main; main(['warm', 'factor-analysis'])"
    assert b"factor-analysis: ready" in subprocess.check_output(
        [sys.executable, "-c", warm], **options
    )
    assert float(subprocess.check_output([sys.executable, "-c", AFTERWARDS], **options)) == 0


@pytest.mark.slow
def test_every_family_can_be_warmed(capsys):
    assert main(["warm"]) == 0
    assert capsys.readouterr().out.count("ready") == 12


def test_an_unknown_family_is_refused_before_any_work(capsys):
    assert main(["warm", "discrete", "gauss"]) == 2
    printed = capsys.readouterr()
    assert not printed.out
    assert "'gaussian'" in printed.err


@pytest.mark.parametrize("progressbar", [True, False])
def test_a_verb_says_once_that_it_is_compiling(progressbar, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "is_watched", lambda: True)

    @safely_interrupted
    def verb(*, progressbar):
        doubled = numba.njit(lambda x: 2 * x)
        return doubled(1), doubled(1.0)

    verb(progressbar=progressbar)
    assert capsys.readouterr().err.count("Compiling for first use") == progressbar
