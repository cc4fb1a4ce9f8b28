"""Predicting held-out cells of real tables, beside independent signs and latent classes."""

from timing import cpu_seconds, describe_machine, sized  # isort: skip

import os
from pathlib import Path

import arviz as az
import numpy as np

import pgmlatent as pgl

TABLES = ("soybean_signs", "spect_heart", "infant_symptoms")
RUNS = {
    "defaults": {},
    "thin=20": {"thin": 20},
    "thin=4, temperatures=8": {"thin": 4, "temperatures": 8},
}
LENGTH = sized({}, {"draws": 10, "tune": 10})
LABEL_FREE = [
    "n_causes",
    "n_shared_causes",
    "alpha",
    "strength",
    "leak",
    "activity",
    "log_likelihood",
]


def latent_class_predictions(seen):
    """The number of classes with the best variational bound, averaged over its posterior."""
    models = [pgl.latent_class(seen.columns, n) for n in range(1, sized(21, 3))]
    bounds = [model.fit_variational(seen, restarts=10, random_seed=0).bound for model in models]
    model = models[np.argmax(bounds)]
    trace = model.sample(seen, draws=sized(250, 10), log_likelihood=False, random_seed=0)
    columns = [model.predict(seen, sign, posterior=trace)["1"] for sign in seen]
    return np.column_stack(columns), np.argmax(bounds) + 1


def with_cells_held_out(name):
    """The table without a tenth of its cells, and the log losses of predictions of those."""
    path = Path(os.environ["PGMLATENT_REFERENCE_DATA"]) / "tables" / f"{name}.csv"
    data = pgl.read_table(path).drop(columns="label", errors="ignore")
    data = sized(data, data.iloc[:, :5])
    is_held = (np.random.default_rng(0).random(data.shape) < 0.1) & data.notna().to_numpy()
    seen, truth = data.mask(is_held), data.to_numpy(float)[is_held]

    def losses(probabilities):
        predicted = np.broadcast_to(probabilities, data.shape)[is_held]
        return -np.log(np.where(truth, predicted, 1 - predicted))

    print(f"{name}: {data.shape}, {is_held.sum()} cells held out")
    return seen, losses


def held_out(name):
    seen, losses = with_cells_held_out(name)
    print(f"  independent signs: {losses((seen.sum() + 1) / (seen.count() + 2)).mean():.3f}")
    predictions, n_classes = latent_class_predictions(seen)
    print(f"  {n_classes} latent classes: {losses(predictions).mean():.3f}")
    model = pgl.HiddenCauses()
    for title, options in RUNS.items():
        seconds, trace = cpu_seconds(
            lambda settings=options | LENGTH: model.sample(seen, random_seed=0, **settings)
        )
        ours = losses(model.summarize(trace, seen, random_seed=0).missing)
        gaps, r_hat = ours - losses(predictions), az.rhat(trace, var_names=LABEL_FREE)
        print(
            f"  hidden causes, {title}: {ours.mean():.3f}, which is {gaps.mean():+.3f} "
            f"(s.e. {gaps.std() / np.sqrt(len(gaps)):.3f}) on the classes; {seconds:.0f} CPU s\n"
            f"    causes by chain {trace.posterior.n_causes.mean('draw').values.round(1)}; R-hat "
            + ", ".join(f"{variable} {float(r_hat[variable]):.2f}" for variable in LABEL_FREE),
            flush=True,
        )


if __name__ == "__main__":
    describe_machine()
    for table in sized(TABLES, TABLES[:1]):
        held_out(table)
