import numpy as np
import pytest
from helpers import troubled
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.linear_model import PoissonRegressor
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import check_estimator

import jaxlm


def test_scikit_learns_own_checks():
    with troubled():
        check_estimator(jaxlm.sklearn.Regressor(), on_skip=None)


def test_cross_validation_matches_scikit_learn(table):
    def scores(model):
        steps = make_column_transformer((OneHotEncoder(), ["g"]), ("passthrough", ["x"]))
        return cross_val_score(make_pipeline(steps, model), table, table["count"], cv=3, scoring="r2")

    with troubled():  # the full set of dummies is aliased with the intercept
        found = scores(jaxlm.sklearn.Regressor("poisson"))
    assert_allclose(found, scores(PoissonRegressor(alpha=0, tol=1e-10)), rtol=1e-5)


def test_the_fit_is_kept_with_its_names(table):
    model = jaxlm.sklearn.Regressor().fit(table[["x"]], table.y)
    assert model.result_.names == ["Intercept", "x"]
    assert_allclose([*model.coef_, model.intercept_], np.polyfit(table.x, table.y, 1))
    with troubled(), pytest.raises(ValueError, match="not_converged"):
        model.set_params(family="poisson", options={"max_iter": 1}).fit(table[["x"]], table["count"])
