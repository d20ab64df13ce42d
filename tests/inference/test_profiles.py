import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same, glm, troubled
from jax.scipy.stats import norm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import jaxlm

CUTOFF = stats.chi2.ppf(0.95, 1)
DOSES = np.repeat(np.linspace(-9, -4.5, 10), 2)
BOX = {"top": (50, 150), "bottom": (-20, 120), "log_ec50": (-10, -3), "slope": (0.3, 5)}
EC50S, SLOPES = np.linspace(-10, -3, 141), np.geomspace(0.3, 5, 25)
TWO_PEAKS = np.array([-2.3, -1.9, -1.5, 1.4, 1.5, 1.7, -6.0, 2.9])  # its Cauchy maxima are near -1.5 and 1.1


def hill(x, top, bottom, log_ec50, slope):
    return bottom + (top - bottom) / (1 + 10 ** ((x - log_ec50) * slope))


def fit_hill(y, **options):
    with troubled():
        return jaxlm.fit_curve(
            hill, DOSES, y, dict(zip(BOX, (100, 0, -6.5, 1), strict=True)), bounds=BOX, **options
        )


def least_squares(y, log_ec50, slope):
    """The least sum of squares over `top` and `bottom`, which lies inside their box or on a side of it."""
    a = hill(DOSES, 1, 0, log_ec50[:, None, None], slope[:, None])
    aa, ab, bb, ay, by = (a * a).sum(2), (a * (1 - a)).sum(2), ((1 - a) ** 2).sum(2), a @ y, (1 - a) @ y
    with np.errstate(all="ignore"):
        pairs = [np.array([ay * bb - by * ab, by * aa - ay * ab]) / (aa * bb - ab**2)]
        pairs += [(top, (by - top * ab) / bb) for top in BOX["top"]]
        pairs += [((ay - bottom * ab) / aa, bottom) for bottom in BOX["bottom"]]
    pairs = [(np.clip(top, *BOX["top"]), np.clip(bottom, *BOX["bottom"])) for top, bottom in pairs]
    return np.nanmin(
        [y @ y + t * (t * aa + 2 * b * ab - 2 * ay) + b * (b * bb - 2 * by) for t, b in pairs], 0
    )


def fit_on_edge():
    with troubled():
        return jaxlm.fit(
            "y ~ x", {"x": np.arange(5), "y": [0, 0, 2, 5, 7]}, family="poisson", link="identity"
        )


def cauchy(params, y):
    return -jnp.log(jnp.pi * (1 + (y - params["centre"]) ** 2))


def cauchy_ratio(centre, top):
    return 2 * (top - stats.cauchy.logpdf(TWO_PEAKS, np.asarray(centre)[..., None]).sum(axis=-1))


def ends(result):
    return np.stack([result.low, result.high], axis=-1)


# Limits of coefficients.


@pytest.mark.parametrize(("name", "grid", "axis"), [("log_ec50", EC50S, 2), ("slope", SLOPES, 1)])
def test_the_limits_of_flat_curves_hold_every_value_that_the_test_accepts(name, grid, axis):
    rng = np.random.default_rng(3)
    Y = rng.normal(hill(DOSES, 100, rng.uniform(85, 100, (40, 1)), -6.5, 1), 5)
    fits = fit_hill(Y, restarts=0)
    with pytest.warns(jaxlm.FitWarning, match="higher likelihood than the fit's in . of 40 problems"):
        limits = fits.confint(method="profile", names=name)[:, 0]
    squares = np.array([least_squares(y, EC50S, SLOPES) for y in Y]).min(axis=axis)
    ratios = (squares - fits.deviance[:, None]) / fits.dispersion[:, None]
    beaten = ratios.min(axis=1) < -1e-3
    assert_array_equal(np.isnan(limits).any(axis=1), beaten)
    assert (fit_hill(Y).deviance <= squares.min(axis=1) + 1e-3).all()  # by default none is beaten
    accepted = np.where(ratios < stats.f.ppf(0.95, 1, fits.df_resid)[:, None], grid, np.nan)[~beaten]
    low, high = np.nanmin(accepted, axis=1), np.nanmax(accepted, axis=1)
    assert (limits[~beaten, 0] <= low).all() and (limits[~beaten, 1] >= high).all()
    assert_allclose(limits[~beaten], np.c_[low, high], atol=0.08 * (axis == 2), rtol=0.15 * (axis == 1))


def test_the_limits_of_steep_curves_are_on_the_highest_ridge():
    rng = np.random.default_rng(5)
    Y = rng.normal(hill(DOSES, 100, 20, rng.uniform(-8, -5.5, (60, 1)), 2.7), 5)
    fits = fit_hill(Y)
    with troubled():
        limits = fits.confint(method="profile", names="log_ec50")[:, 0]
    squares = [
        least_squares(y, own, np.geomspace(0.3, 5, 800)).min(1) for y, own in zip(Y, limits, strict=True)
    ]
    ratios = (squares - fits.deviance[:, None]) / fits.dispersion[:, None]
    assert_allclose(stats.f.sf(ratios, 1, fits.df_resid[:, None]), 0.05, rtol=1e-3)
    assert_allclose(fits[7].confint(method="profile", names="log_ec50")[0], limits[7], rtol=1e-8)


def test_a_higher_maximum_is_named_and_leaves_no_limits():
    fit = jaxlm.mle(cauchy, {"centre": -2.0}, TWO_PEAKS)
    best = optimize.minimize_scalar(cauchy_ratio, (0.5, 1, 2), args=(0,)).x
    with pytest.warns(jaxlm.FitWarning, match=f"or from centre={best:.4f}"):
        assert np.isnan(fit.confint(method="profile")).all()
    with pytest.warns(jaxlm.FitWarning, match="higher likelihood"):
        assert np.isnan(ends(fit.derived(lambda b: jnp.exp(b["centre"]), method="profile"))).all()
    with pytest.warns(jaxlm.FitWarning, match="higher likelihood"):
        fit.profile({"centre": [0, 1]})


def test_limits_span_a_gap_to_a_second_maximum():
    fit = jaxlm.mle(cauchy, {"centre": 1.0}, TWO_PEAKS)
    top = fit.loglik
    lesser = optimize.minimize_scalar(cauchy_ratio, (-2, -1.5, -1), args=(top,))
    cutoff = (lesser.fun + cauchy_ratio(np.linspace(-1.5, 1, 200), top).max()) / 2
    expected = [
        optimize.brentq(lambda c: cauchy_ratio(c, top) - cutoff, *at) for at in ((-9, lesser.x), (1, 9))
    ]
    assert_allclose(fit.confint(stats.chi2.cdf(cutoff, 1), "profile")[0], expected, rtol=1e-7)


def test_limits_reach_a_second_bump_beside_a_regular_one():
    def bump(x, centre, height=1.0):
        return height * jnp.exp(-2 * (x - centre) ** 2)

    x, centres = np.linspace(0, 20, 80), np.linspace(0, 20, 20001)
    y = np.exp(-2 * (x - 4) ** 2) + 0.985 * np.exp(-2 * (x - 15) ** 2)
    fit = jaxlm.fit_curve(bump, x, y, {"centre": 4.0, "height": 1.0}, bounds={"centre": (0, 20)})
    shapes = np.exp(-2 * (x - centres[:, None]) ** 2)
    squares = y @ y - (shapes @ y) ** 2 / (shapes**2).sum(axis=1)
    accepted = centres[stats.f.sf((squares - fit.deviance) / fit.dispersion, 1, 78) > 0.05]
    assert accepted[-1] > 15
    assert_allclose(fit.confint(method="profile", names="centre")[0], accepted[[0, -1]], atol=2e-3)


def test_a_limit_stays_on_the_edge_that_the_estimate_is_on():
    assert_allclose(fit_on_edge().confint(method="profile", names="Intercept")[0, 0], 0, atol=1e-7)


def test_a_twin_of_the_fit_does_not_widen_its_limits():
    y = np.random.default_rng(0).normal(size=12)
    fit = jaxlm.mle(lambda p, y: norm.logpdf(y, 0, jnp.abs(p["sd"])), {"sd": 1.0}, y)
    low, high = fit.confint(method="profile")[0]
    assert 0 < low < high
    assert_allclose([2 * (fit.loglik - stats.norm.logpdf(y, 0, sd).sum()) for sd in (low, high)], CUTOFF)


def test_a_perfect_fit_has_its_estimates_for_limits():
    x = np.linspace(0, 10, 30)
    fit = jaxlm.fit_curve(lambda x, a, k: a * jnp.exp(-k * x), x, 3.3 * np.exp(-0.7 * x), {"a": 2, "k": 0.3})
    assert_allclose(fit.confint(method="profile"), [[3.3, 3.3], [0.7, 0.7]])
    assert_allclose(ends(fit.derived(lambda b: b["a"] * b["k"], method="profile")), 2.31)


# Limits of functions.


def gev(params, y):
    t = 1 + params["shape"] * (y - params["centre"]) / params["scale"]
    return -jnp.log(params["scale"]) - (1 + 1 / params["shape"]) * jnp.log(t) - t ** (-1 / params["shape"])


def return_level(centre, scale, shape):
    return centre + scale * ((-np.log(0.99)) ** -shape - 1) / shape


def test_the_limits_of_a_return_level_are_those_of_a_reparametrized_fit():
    Y = stats.genextreme.rvs(-0.15, 10, 2, size=(3, 50), random_state=np.random.default_rng(0))
    fits = jaxlm.mle(gev, {"centre": 10.0, "scale": 2.0, "shape": 0.1}, Y, in_axes=0)
    limits = ends(fits.derived(lambda b: return_level(**b), method="profile"))
    for y, fit, own in zip(Y, fits, limits, strict=True):
        for level in own:

            def loss(at, y=y, level=level):
                return stats.genextreme.nnlf((-at[1], at[0], (level - at[0]) / return_level(0, 1, at[1])), y)

            held = optimize.minimize(loss, [10, 0.2], method="Nelder-Mead", tol=1e-7)
            assert_allclose(2 * (fit.loglik + held.fun), CUTOFF, rtol=1e-6)
    assert_allclose(
        ends(fits[1].derived(lambda b: return_level(**b), method="profile")), limits[1], rtol=1e-8
    )


def test_the_limits_of_a_ratio_are_fiellers(table):
    fit = jaxlm.fit("y ~ x + z", table)
    (_, x, z), cov, cutoff = fit.coef, fit.cov, stats.f.ppf(0.95, 1, 57)
    quadratic = np.array([x * x, -2 * x * z, z * z]) - cutoff * np.array(
        [cov[1, 1], -2 * cov[1, 2], cov[2, 2]]
    )
    result = fit.derived(lambda b: {"z/x": b["z"] / b["x"], "x/z": b["x"] / b["z"]}, method="profile")
    assert fit.pvalue[2] > 0.05  # so the second is accepted on both sides of its pole
    assert_allclose(ends(result), [np.sort(np.roots(quadratic)), [-np.inf, np.inf]], rtol=1e-7)
    assert "profile limits" in repr(result) and list(result.tidy().term) == ["z/x", "x/z"]


def test_the_limits_of_a_product_are_its_extremes_on_the_ellipse():
    rng = np.random.default_rng(1)
    X = np.c_[np.ones(20), rng.normal(size=(20, 2)) @ [[1, 0.7], [0, 1]]]
    fits = jaxlm.fit_arrays(X, rng.normal(X @ [0, 0.8, 0.8], 1, (100, 20)))
    angle = np.linspace(0, 2 * np.pi, 5001)
    circle = np.sqrt(stats.f.ppf(0.95, 1, 17)) * np.array([np.cos(angle), np.sin(angle)])
    products = (fits.coef[:, 1:, None] + np.linalg.cholesky(fits.cov[:, 1:, 1:]) @ circle).prod(axis=1)
    result = fits.derived(lambda b: b["x1"] * b["x2"], method="profile")
    assert_allclose(ends(result), np.c_[products.min(axis=1), products.max(axis=1)], atol=1e-5)


def test_the_limits_of_a_median_dose(table):
    x, y = table.x.to_numpy(), 1.0 * (table.y > 1.3).to_numpy()
    fit = jaxlm.fit("y ~ x", {"x": x, "y": y}, family="binomial")
    limits = ends(fit.derived(lambda b: -b["Intercept"] / b["x"], method="profile"))
    held = [glm((x - dose)[:, None], y, "binomial").llf for dose in limits]
    assert_allclose(2 * (fit.loglik - np.array(held)), CUTOFF, rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("k ~ x + z", {"family": "quasipoisson", "by": "half"}),
        ("k ~ x + z", {"family": "negative_binomial"}),
        ("k ~ x + z", {"family": "poisson", "bounds": {"x": (0.3, 0.6)}, "fixed": {"z": 0.1}}),
        ("y ~ x + z + I(x + z)", {"dispersion": "mle", "weights": "w"}),
        ("half ~ x + z", {"family": "binomial", "firth": True}),
        ("k * (f != 'c') ~ x + f", {"family": "poisson"}),
    ],
)
def test_the_limits_of_a_rising_function_are_its_values_at_the_limits(table, formula, options):
    response, terms = formula.split(" ~ ")
    with troubled():
        fit = jaxlm.fit(f"r ~ {terms}", table.assign(r=1.0 * table.eval(response)), **options)
    names = [name for name in fit.names if name not in options.get("fixed", ())]
    result = fit.derived(lambda b: {name: jnp.exp(b[name]) for name in names}, method="profile")
    assert_allclose(ends(result), np.exp(fit.confint(method="profile", names=names)), rtol=1e-6, atol=1e-6)


def test_a_function_stops_where_its_range_does(table):
    fit = jaxlm.fit("y ~ x + z", table)
    result = fit.derived(lambda b: b["z"] ** 2, method="profile")
    assert_allclose(ends(result), [0, (fit.confint()[2] ** 2).max()], rtol=1e-7, atol=1e-9)


def test_a_function_with_a_loop_is_compiled(table, compiled):
    fit = jaxlm.fit("y ~ x", table)
    result = fit.derived(lambda b: jax.lax.fori_loop(0, 3, lambda _, a: 2 * a, b["x"]), method="profile")
    assert_allclose(ends(result), 8 * fit.confint()[1], rtol=1e-7)


# Grids.


def test_a_grid_holds_the_fits_with_its_values_fixed(table):
    xs, zs = [0.2, 0.5, 0.9], [-0.1, 0.3]
    grid = jaxlm.fit("k ~ x + z", table, family="poisson", by="half").profile({"x": xs, "z": zs})
    assert grid.shape == (2, 3, 2)
    for half, i, j in np.ndindex(grid.shape):
        rows = table[table.half == half]
        held = glm(np.ones((len(rows), 1)), rows.k, "poisson", offset=xs[i] * rows.x + zs[j] * rows.z)
        assert_allclose(grid.loglik[half, i, j], held.llf)
        assert_allclose(grid.coef[half, i, j], [held.params.iloc[0], xs[i], zs[j]], rtol=1e-7)
    assert list(grid.glance().iloc[-1][["half", "x", "z"]]) == [True, 0.9, 0.3]
    assert_allclose(np.log(grid.predict({"x": [1.0], "z": [1.0]})[..., 0]), grid.coef.sum(axis=-1))
    with pytest.raises(ValueError, match="profile"):
        grid.residuals()


def test_a_grid_is_a_fit_like_any_other(table, tmp_path):
    with troubled():
        fit = jaxlm.fit("y ~ x + z + I(x + z)", table)
        grid = fit.profile({"x": fit.confint()[1]})
    assert_allclose(fit.lr_test(grid).pvalue, [0.05, 0.05])
    assert np.isnan(grid.coef[:, 3]).all() and "Fixed, not estimated: x" in str(grid[0])
    assert_allclose(grid.fitted, grid.predict(table))
    grid.save(tmp_path / "grid")
    for again in jaxlm.load(tmp_path / "grid"), pickle.loads(pickle.dumps(grid)):
        assert again.tidy().equals(grid.tidy())


def test_a_grid_names_a_further_parameter_as_fixed_does(table):
    fit = jaxlm.fit("k ~ x", table, family="negative_binomial")
    expected = jaxlm.fit("k ~ x", table, family="negative_binomial", fixed={"theta": np.array([1.0, 5.0])})
    assert_same(fit.profile({"theta": [1, 5]}), expected)


def test_a_grid_over_flat_curves_finds_the_best_fit_at_each_point():
    Y = np.random.default_rng(1).normal(100, 5, (4, 20))
    with troubled():
        grid = fit_hill(Y).profile({"log_ec50": EC50S[::7]})
    assert_allclose(
        grid.deviance, [least_squares(y, EC50S[::7], np.geomspace(0.3, 5, 400)).min(1) for y in Y], 1e-5
    )


def test_a_grid_reaches_points_that_the_fit_cannot_start():
    y = stats.genextreme.rvs(-0.15, 10, 2, size=600, random_state=np.random.default_rng(0))
    grid = jaxlm.mle(gev, {"centre": 10.0, "scale": 2.0, "shape": 0.1}, y).profile(
        {"shape": [-0.5, -0.2, 0.9]}
    )
    expected = [
        stats.genextreme.fit(y, fc=-shape, loc=10, scale=30 if shape < 0 else 8)
        for shape in (-0.5, -0.2, 0.9)
    ]
    assert_allclose(grid.loglik, [-stats.genextreme.nnlf(one, y) for one in expected], rtol=1e-7)


@pytest.mark.parametrize(
    ("grids", "message"),
    [
        ("x", "takes a dict"),
        ({}, "takes a dict"),
        ({"x": 1.0}, "shape"),
        ({"x": ["a"]}, "takes a dict"),
        ({"x": [np.nan]}, "cannot take"),
        ({"w": [1]}, "not a coefficient"),
        ({"x": [-1, 1]}, "outside its bounds"),
        ({"z": [0]}, "is fixed"),
        ({"I(2 * y2)": [0]}, "is aliased"),
        ({"x": np.ones(10**5), "y2": np.ones(10**5)}, "GiB"),
    ],
)
def test_a_bad_grid_is_refused(table, grids, message):
    with troubled():
        fit = jaxlm.fit("y ~ x + z + y2 + I(2 * y2)", table, bounds={"x": (0, None)}, fixed={"z": 0})
    with pytest.raises(ValueError, match=message):
        fit.profile(grids)


def test_what_has_no_profile_is_refused(table, tmp_path):
    jaxlm.fit("y ~ x", table).save(tmp_path / "fit")
    for fit, message in (
        (jaxlm.fit("y ~ x", table, cov="HC1"), "HC1"),
        (jaxlm.load(tmp_path / "fit"), "saved"),
    ):
        with pytest.raises(ValueError, match=message):
            fit.profile({"x": [0]})
        with pytest.raises(ValueError, match=message):
            fit.derived(lambda b: b["x"], method="profile")
    with pytest.raises(ValueError, match="method must be"):
        fit.derived(lambda b: b["x"], method="bootstrap")
    with pytest.raises(ValueError, match="edge"):
        fit_on_edge().derived(lambda b: b["x"], method="profile")


def test_a_failed_problem_leaves_the_others_their_profiles():
    y = np.random.default_rng(0).normal(hill(DOSES, 100, 20, -7, 1), 5)
    fits, alone = fit_hill(np.array([y * np.nan, y])), fit_hill(y)
    for profiled in (
        lambda fit: fit.confint(method="profile", names="slope"),
        lambda fit: ends(fit.derived(lambda b: 10 ** b["log_ec50"], method="profile")),
        lambda fit: fit.profile({"slope": [1, 2]}).loglik,
    ):
        with troubled():
            failed, other = profiled(fits)
        assert np.isnan(failed).all()
        assert_allclose(other, profiled(alone))


def test_an_empty_batch_has_empty_profiles(table):
    none = jaxlm.fit("k ~ x", table, family="negative_binomial", by="half")[:0]
    assert none.confint(method="profile").shape == (0, 3, 2)
    assert none.derived(lambda b: b["x"], method="profile").low.shape == (0,)
    assert none.profile({"x": [0, 1]}).coef.shape == (0, 2, 3)
