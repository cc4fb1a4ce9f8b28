"""A likelihood among the other things that a user's PyMC model may hold."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import pgmlatent as pgl

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("interpreted")]

DATA = pd.DataFrame({"a": list("xxxyyxxx"), "b": list("pppqqppq")})
NETWORK = pgl.DiscreteNetwork("a -> b")
OF_A, OF_B = np.array([0.7, 0.3]), np.array([[0.9, 0.1], [0.4, 0.6]])
TOTAL = 6 * np.log(0.7) + 2 * np.log(0.3) + 5 * np.log(0.9) + np.log(0.1) + 2 * np.log(0.6)


@pytest.mark.parametrize("by_node", [False, True])
def test_a_variable_is_read_by_the_labels_of_its_dims(by_node):
    with pm.Model(coords={"a": ["y", "x"], "b": ["p", "q"]}) as model:
        first, second = (
            pm.Data("first", OF_A[::-1], dims="a"),
            pm.Data("second", OF_B[::-1].T, dims=("b", "a")),
        )
        given = {"tables": {"a": first, "b": second}} if by_node else {"p_a": first, "p_b": second}
        returned = NETWORK.pymc_likelihood("rows", data=DATA, **given)
    assert model.datalogp.eval() == pytest.approx(TOTAL)
    assert returned.eval() == pytest.approx(TOTAL) if by_node else returned is model["rows"]


def test_a_nested_model_may_use_a_discrete_variable_of_its_parent():
    with pm.Model() as model:
        is_even = pm.Bernoulli("is_even", 0.5)
        with pm.Model("inner"):
            NETWORK.pymc_likelihood("rows", data=DATA, p_a=pt.switch(is_even, 0.5, OF_A), p_b=OF_B)
    even = TOTAL - 6 * np.log(0.7 / 0.5) - 2 * np.log(0.3 / 0.5)
    found = pgl.estimate_evidence(model).log_evidence
    assert found == pytest.approx(np.logaddexp(TOTAL, even) - np.log(2))


def test_cells_can_be_observed_anew_beside_weights_a_blank_row_and_repeated_labels():
    data = pd.concat([DATA[:1].map(lambda _: None), DATA[:4]]).assign(n=2)
    with pm.Model() as model:
        NETWORK.pymc_likelihood("rows", data=data, weights="n", p_a=OF_A, p_b=OF_B)
    cells = np.column_stack([DATA["a"] == "y", DATA["b"] == "q"]).astype(float)
    assert pm.observe(model, {"rows": cells}).datalogp.eval() == pytest.approx(TOTAL)
