"""Files that jaxlm 0.1.0 saved keep their codings. `expected.json` holds what it computed from `ROWS`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxlm

FOLDER = Path(__file__).with_name("released")
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
INDEX = np.arange(24)
ROWS = pd.DataFrame(
    {
        "y": np.cos(3 * INDEX) + INDEX / 10,
        "x": np.sin(INDEX),
        "day": INDEX % 7,
        "week": INDEX % 5,
        "flag": INDEX % 3 == 0,
        "quarter": pd.period_range("2020Q1", periods=4, freq="Q")[INDEX % 4],
        "answer": np.where(INDEX % 5 < 3, "Yes", "no"),
        "region": np.array(["EU", "NA", "SA"])[INDEX // 8],
        "dose": np.float32([0.1, 0.2, 0.3])[INDEX // 2 % 3],
    }
)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_file_predicts_as_it_did_also_once_saved_again(name, tmp_path):
    loaded, expected = jaxlm.load(FOLDER / f"{name}.jaxlm"), EXPECTED[name]
    loaded.save(tmp_path / "again")
    for fit in (loaded, jaxlm.load(tmp_path / "again")):
        assert list(fit.names) == expected["names"] and "Formula" in fit.summary()
        assert_allclose(fit.predict(ROWS), expected["predictions"], rtol=1e-10)
    assert_allclose(np.sum(loaded.evaluate(ROWS).loglik), expected["loglik"], rtol=1e-10)


def test_its_summary_names_the_level_that_it_modelled():
    assert "answer = 'no' against 'Yes'" in jaxlm.load(FOLDER / "answers.jaxlm").summary()


def test_its_float32_groups_match_typed_decimals():
    fit, typed = jaxlm.load(FOLDER / "float32_groups.jaxlm"), ROWS.dose.astype(float).round(1)
    assert_allclose(fit.predict(ROWS.assign(dose=typed)), EXPECTED["float32_groups"]["predictions"])


@pytest.mark.parametrize("rows", [1, 5])
def test_its_function_of_a_whole_column_is_refused(rows):
    fit = jaxlm.load(FOLDER / "whole_column.jaxlm", functions={"centred": lambda v: v - v.mean()})
    with pytest.raises(ValueError, match="depends on the other rows"):
        fit.predict(ROWS[:rows])
