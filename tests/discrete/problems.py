"""Problems whose evidence is known."""

import json

import pandas as pd

import pgmlatent as pgl

EXACT = [
    "lsx_swiss_francs",
    "lsx_schizophrenic",
    "beal_true_n9",
    "missing_only_collider_n12",
    "two_hidden_2x3_missing_n8",
]
CASE_STUDY = "s1 [latent]; s2 [latent]; s1 -> {y1 y2 y3}; s2 -> {y2 y3 y4}"


def exact_problem(reference, name):
    """The network, its data and its log evidence."""
    problems = json.loads((reference / "values" / "discrete_evidence_exact.json").read_text())
    (problem,) = (problem for problem in problems["problems"] if problem["name"] == name)
    lines = [f"{a} -> {b}" for a, b in problem["edges"]]
    lines += [f"{node} [latent]" for node in problem["hidden"]]
    for node, size in problem["cardinalities"].items():
        lines.append(f'{node} [states="{"|".join(map(str, range(size)))}"]')
    data = pd.DataFrame(problem["rows"], columns=problem["columns"])
    return pgl.DiscreteNetwork("; ".join(lines)), data, problem["log_evidence"]


def annealed_problem(reference, name):
    """The network, its data, and its `log_evidence`, `se` and `best_vb`."""
    values = json.loads((reference / "values" / "discrete_evidence_annealed.json").read_text())
    table, _, size = name.rpartition("_")
    data = pd.read_csv(reference / "tables" / f"{table}.csv")
    if table == "case_study":
        return pgl.DiscreteNetwork(CASE_STUDY), data.head(int(size)), values["values"][name]
    return pgl.latent_class(data.columns, int(size)), data, values["values"][name]
