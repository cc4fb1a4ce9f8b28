"""Tagged sequences, and python-crfsuite on the same features."""

import numpy as np
import pycrfsuite

import pgmlatent as pgl


def tagged(sequences, length, labels=4, words=30, seed=0):
    """Each tag favours some words and a range of sizes. The features also have the word before."""
    rng = np.random.default_rng(0)
    hmm = pgl.HiddenMarkovModel(
        emission={"word": "categorical", "size": "gaussian"},
        sequence="id",
        known_states="tag",
        initial=np.full(labels, 1 / labels),
        transition=rng.dirichlet(np.full(labels, 0.4), labels),
        emissions={"word": rng.dirichlet(np.full(words, 0.2), labels)},
        means=rng.normal(0, 0.5, labels),
        covariances=np.ones(labels),
    )
    data = hmm.simulate(length, sequences=sequences, random_seed=seed).astype(
        {"word": str, "tag": str}
    )
    return data.assign(before=data.groupby("id").word.shift(fill_value="start"))


def for_crfsuite(data):
    """Each sequence's features and tags."""
    for _, rows in data.groupby("id"):
        cells = zip(rows["word"], rows["size"], rows["before"], strict=True)
        features = [
            {"(intercept)": 1, f"word={w}": 1, "size": s, f"before={b}": 1} for w, s, b in cells
        ]
        yield pycrfsuite.ItemSequence(features), list(rows.tag)


def crfsuite_trainer(data, prior_sd, **options):
    trainer = pycrfsuite.Trainer(verbose=False)
    for features, tags in for_crfsuite(data):
        trainer.append(features, tags)
    every = {"feature.possible_states": True, "feature.possible_transitions": True}
    # Without a negative minimum it drops a feature whose values sum to less than zero.
    trainer.set_params({"c2": 0.5 / prior_sd**2, "feature.minfreq": -1e30, **every, **options})
    return trainer
