"""The examples run, and agree with figures from elsewhere. `simulation.py` is in tests/inference."""

import runpy
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose
from scipy import optimize, stats

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


def test_demo(capsys):
    run("demo")
    shown = " ".join(capsys.readouterr().out.split())
    assert "Deviance: 51.42 on 54 degrees" in shown and "AIC: 388.74" in shown  # R's glm
    assert "6,830 converged" in shown and "161 converged, 2 no_finite_mle" in shown
    assert float(shown.split("closed_form: ")[1].split()[0]) < 1e-10


def test_insurance():
    """Against R's glm.nb and glm, with splines::ns."""
    found = run("insurance")
    assert_allclose(
        found["frequency"].coef,
        [-3.4273448, 1.1993283, 1.5595598, 0.8436376, 0.4225352, -0.1662377, 0.0252896, -1.1268258],
        atol=1e-6,
    )
    assert_allclose(
        found["severity"].coef,
        [5.9900667, 0.3418138, 1.9332301, 1.0229085, -0.091987, 0.0704055, -0.0002851],
        atol=1e-6,
    )


def test_differential_expression():
    found = run("differential_expression")
    types = [rows.to_numpy() for _, rows in found["genes"].groupby(found["lines"].labs)]
    pvalues = stats.f_oneway(*types).pvalue
    assert_allclose(found["tests"].pvalue, pvalues, rtol=1e-7)
    assert len(found["differ"]) == (stats.false_discovery_control(pvalues) < 0.05).sum()


def test_censored_regression():
    """Against R's survreg. The limits are where its refits with an offset reach the small-sample cutoff."""
    found = run("censored_regression")
    assert_allclose(found["fit"].coef, [15.144866, -0.12905928, -0.045541663, 1.7178509], rtol=1e-6)
    assert_allclose(found["fit"].se, [16.079453, 0.2185836, 0.058254115, 0.31032272], rtol=1e-6)
    assert_allclose(found["limits"][1], [-0.82597479, 0.39818517], rtol=1e-5)


def test_ordered_logit():
    """Against R's MASS::polr."""
    fit = run("ordered_logit")["fit"]
    assert_allclose(fit.coef, [0.579412, 1.287367, 0.269655, -0.032084, 1.1224], atol=1e-5)
    assert_allclose(fit.se, [0.10387, 0.125814, 0.093412, 0.096708, 0.100817], atol=1e-5)


def test_mixture_is_a_fixed_point_of_em():
    found = run("mixture")
    wait, params = found["wait"].to_numpy()[:, None], found["fit"].params
    shares = stats.norm.pdf(wait, params["mean"], params["sd"]) * [params["share"], 1 - params["share"]]
    shares /= shares.sum(axis=1, keepdims=True)
    assert_allclose(shares.mean(axis=0)[0], params["share"])
    assert_allclose((shares * wait).sum(axis=0) / shares.sum(axis=0), params["mean"])
    assert_allclose(
        (shares * (wait - params["mean"]) ** 2).sum(axis=0) / shares.sum(axis=0), params["sd"] ** 2
    )
    assert np.ptp(params["mean"]) > 20  # equal components are a fixed point too


def test_peaks():
    found = run("peaks")

    def loss(p):
        mean = p[0] + p[1] * np.exp(-0.5 * ((found["channels"] - p[2]) / p[3]) ** 2)
        return -stats.poisson.logpmf(found["counts"][0], mean).sum()

    best = optimize.minimize(loss, [3, 40, found["centres"][0], 4])
    assert_allclose(found["fits"].coef[0], best.x, rtol=1e-4)
    assert found["fits"].converged.all() and 0.935 < found["coverage"] < 0.965


def test_dose_response():
    """Against SciPy's least squares, compound by compound."""
    example = runpy.run_path(str(EXAMPLES / "dose_response.py"))
    wells, curves, active = example["main"](10)
    assert active.tolist() == [True, True, True, True, False] * 2

    def hill(dose, top, bottom, ec50, slope):
        return bottom + (top - bottom) / (1 + (dose / ec50) ** slope)

    for name in curves.groups[active]:
        own = wells[wells.compound == name]
        best = optimize.curve_fit(
            hill, own.dose, own.response, [100, 10, 0.3, 1], bounds=([0, -50, 0, 0], 150)
        )[0]
        assert_allclose(curves[name].coef, best, rtol=1e-3)


def test_toys():
    """Against SciPy's optimizer, and its densities."""
    mass, toy, fits = runpy.run_path(str(EXAMPLES / "toys.py"))["main"](50)

    def loss(p, mass):
        falling = stats.truncexpon.pdf(mass, 10 * p[3], scale=1 / p[3])
        return p[0] + p[1] - np.log(p[0] * stats.norm.pdf(mass, p[2], 0.3) + p[1] * falling).sum()

    best = optimize.minimize(loss, [40, 200, 5, 0.25], (mass[toy == 7],), "Nelder-Mead", tol=1e-6)
    assert_allclose([*fits.coef[7], fits.loglik[7]], [*best.x, -best.fun], rtol=1e-5)
    assert_allclose(fits.coef[:, :2].sum(axis=1), np.bincount(toy))  # as at any extended maximum


def test_return_level():
    """Against SciPy's distribution, refitted with the level held at each limit."""
    found = run("return_level")
    flow, fit, level = found["flow"].to_numpy(), found["fit"], found["level"]
    assert_allclose(level.estimate, stats.genextreme.isf(0.01, -fit.coef[2], *fit.coef[:2]))

    def loss(p, held):
        centre, shape = p
        scale = (held - centre) / stats.genextreme.isf(0.01, -shape)
        return -stats.genextreme.logpdf(flow, -shape, centre, scale).sum()

    for limit, shape in (level.low, 0.1), (level.high, 0.7):
        best = optimize.minimize(loss, [100, shape], (limit,), "Nelder-Mead")
        assert_allclose(2 * (fit.loglik + best.fun), stats.chi2.ppf(0.95, 1), rtol=1e-4)
