import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pgmlatent as pgl
from pgmlatent.cli import main
from tests.faults import Rigged, raising

pytestmark = pytest.mark.filterwarnings("ignore::pgmlatent.ModelWarning")

CLASSES = {f"k={k}": pgl.latent_class(list("ABCDEFG"), k) for k in (1, 2, 3, 4)}
QUICK = {"weights": "count", "methods": ["bic"], "restarts": 2, "random_seed": 0}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scores.jsonl"


def watched(calls, stop_after=None):
    def before(method):
        if len(calls) == stop_after:
            raise KeyboardInterrupt
        calls.append(method)

    return {name: Rigged(model, before) for name, model in CLASSES.items()}


def assert_same(first, second):
    pd.testing.assert_frame_equal(first.table, second.table, check_exact=True)
    assert first.notes == second.notes


@pytest.mark.parametrize("seed", [0, None])
@pytest.mark.parametrize("done", [2, 5])
def test_resuming_does_only_what_is_left(carcinoma, path, seed, done):
    options = {**QUICK, "methods": ["vb", "ais"], "shortlist": 2, "target_error": 1}
    options |= {"random_seed": seed, "cores": 1}
    with pytest.raises(KeyboardInterrupt):
        pgl.compare(watched([], done), carcinoma, checkpoint=path, **options)
    resumed = pgl.compare(watched(calls := []), carcinoma, checkpoint=path, **options)
    assert calls == (["vb"] * 4 + ["ais"] * 2)[done:]
    header = json.loads(path.read_text().splitlines()[0])
    options["random_seed"] = header["made_for"]["random_seed"]["entropy"]
    assert_same(resumed, pgl.compare(CLASSES, carcinoma, **options))


@pytest.mark.parametrize(("kept", "redone"), [(0, 4), (10, 4), (100, 4), (-20, 1), (-1, 1)])
def test_a_cut_off_line_is_done_again(carcinoma, path, kept, redone):
    whole = pgl.compare(CLASSES, carcinoma, checkpoint=path, **QUICK)
    path.write_bytes(path.read_bytes()[:kept])
    for expected in (redone, 0):
        assert_same(pgl.compare(watched(calls := []), carcinoma, checkpoint=path, **QUICK), whole)
        assert len(calls) == expected


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", "\n \n"),
        lambda text: "\ufeff" + text,
        lambda text: "".join(
            json.dumps(json.loads(line), sort_keys=True, separators=",:") + "\n"
            for line in text.splitlines()
        ),
    ],
)
def test_a_file_that_an_editor_saved_still_resumes(carcinoma, path, edit):
    whole = pgl.compare(CLASSES, carcinoma, checkpoint=path, **QUICK)
    path.write_bytes(edit("".join(path.read_text().splitlines(keepends=True)[:-1])).encode())
    for expected in (1, 0):
        assert_same(pgl.compare(watched(calls := []), carcinoma, checkpoint=path, **QUICK), whole)
        assert len(calls) == expected


@pytest.mark.parametrize(
    ("old", "new"), [("approximation", "odd"), ("log_evidence", ""), ("}", "")]
)
def test_a_damaged_line_is_named(carcinoma, path, old, new):
    pgl.compare(CLASSES, carcinoma, checkpoint=path, **QUICK)
    header, *lines = path.read_text().splitlines(keepends=True)
    path.write_text(header + "".join(lines).replace(old, new, 1))
    with pytest.raises(pgl.DataError, match=r"Line 2 of .* is damaged\. Delete that line"):
        pgl.compare(CLASSES, carcinoma, checkpoint=path, **QUICK)


def test_a_failed_model_is_tried_again(carcinoma, path):
    models = {**CLASSES, "k=2": Rigged(CLASSES["k=2"], raising(MemoryError()))}
    assert pgl.compare(models, carcinoma, checkpoint=path, **QUICK).failures
    assert not pgl.compare(watched(calls := []), carcinoma, checkpoint=path, **QUICK).failures
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: {"data": data.assign(A=data.A[::-1].values)}, "data"),
        (lambda data: {"data": data.assign(A=pd.Categorical(data.A, [1, 2, 3]))}, "data"),
        (lambda _: {"models": {**CLASSES, "k=4": CLASSES["k=3"]}}, "models"),
        (lambda _: {"models": {**CLASSES, "more": CLASSES["k=3"]}}, "models"),
        (
            lambda _: {
                "models": CLASSES
                | {"k=1": pgl.DiscreteNetwork(CLASSES["k=1"].graph, concentration={"A": [1, 2]})}
            },
            "models",
        ),
        (lambda _: {"weights": None}, "weights"),
        (lambda _: {"methods": "cs"}, "methods"),
        (lambda _: {"restarts": np.int64(3)}, "restarts"),
        (lambda _: {"random_seed": 1}, "random_seed"),
    ],
)
def test_the_file_of_another_comparison_is_refused(carcinoma, path, change, cause):
    call = {"models": CLASSES, "data": carcinoma, "checkpoint": path, **QUICK}
    pgl.compare(**call)
    path.write_bytes(before := path.read_bytes()[:-5])
    with pytest.raises(pgl.SpecError, match=f"differs in '{cause}'\\."):
        pgl.compare(**call | change(carcinoma))
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "other", [{"intercepts": False}, {"prior": pgl.GaussianPrior(scale=np.eye(2))}]
)
def test_a_gaussian_model_is_known_by_its_prior_too(carcinoma, path, other):
    def run(**options):
        model = pgl.GaussianNetwork("A -> B", **options)
        return pgl.compare({"m": model}, carcinoma, checkpoint=path, **QUICK)

    assert run().evidence == run().evidence
    with pytest.raises(pgl.SpecError, match="differs in 'models'"):
        run(**other)


def test_a_pymc_model_is_known_by_its_density(path):
    import pymc as pm

    def run(sigma, last):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("mean", 0, sigma), 1, observed=[0.5, last])
        return pgl.compare({"m": model}, methods="laplace", checkpoint=path)

    assert run(1, 2).evidence == run(1, 2).evidence
    for other in [(1.001, 2), (1, 2.001)]:
        with pytest.raises(pgl.SpecError, match="differs in 'models'"):
            run(*other)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"A,B\n1,2\n", "not a checkpoint"),
        (b"no line end", "not a checkpoint"),
        (b"\x89HDF\xff\n", "not a checkpoint"),
        (b'{"pgmlatent_checkpoint": 2}\n', "later release"),
        (b'{"pgmlatent_checkpoint": 1}\n', "Line 1 of .* is damaged"),
    ],
)
def test_any_other_file_is_left_alone(carcinoma, path, content, cause):
    path.write_bytes(content)
    with pytest.raises(pgl.DataError, match=cause):
        pgl.compare(CLASSES, carcinoma, checkpoint=path, **QUICK)
    assert path.read_bytes() == content


@pytest.mark.parametrize("name", [".", "absent/scores"])
def test_an_unusable_path_is_refused_before_any_work(carcinoma, tmp_path, name):
    with pytest.raises(pgl.DataError, match=r"Cannot (read|write)"):
        pgl.compare(watched([], 0), carcinoma, checkpoint=tmp_path / name, **QUICK)


def test_format_1_still_opens(carcinoma, path):
    shutil.copy(Path(__file__).with_name("checkpoint_1.jsonl"), path)
    resumed = pgl.compare(watched([], 0), carcinoma, checkpoint=path, **QUICK)
    fresh = pgl.compare(CLASSES, carcinoma, **QUICK)
    assert resumed.table.bic["k=2"] == pytest.approx(fresh.table.bic["k=2"])


def test_the_command_resumes(carcinoma_file, tmp_path, capsys):
    words = ["compare", str(carcinoma_file), "--weights=count", "--classes=1-3", "--methods=bic"]
    words += ["--json", f"--checkpoint={tmp_path / 'scores.json'}"]
    assert main(words) == 0
    first = capsys.readouterr().out
    assert (main(words), capsys.readouterr().out) == (0, first)  # With the same timings.
    for more, cause in [("--restarts=2", "differs"), (f"--out={tmp_path}/scores.json", "overw")]:
        assert main([*words, more]) == 2
        assert cause in capsys.readouterr().err
