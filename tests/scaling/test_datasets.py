import os
import pickle
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import jaxlm

MEMBERS = ("coef", "se", "pvalue", "nobs", "df_resid", "loglik", "deviance", "null_deviance")
ROWS = 6000


def written(frame, folder, files=3):
    for i, rows in enumerate(np.array_split(np.arange(len(frame)), files)):
        table = pa.Table.from_pandas(frame.iloc[rows], preserve_index=False)
        pq.write_table(table, folder / f"part-{i}.parquet", row_group_size=1200)
    return ds.dataset(folder)


@pytest.fixture(scope="module")
def frame():
    rng, row = np.random.default_rng(0), np.arange(ROWS)
    x, g = rng.normal(size=ROWS), rng.choice(["b", "c", "d"], ROWS)
    g[-40:] = "a"  # the baseline comes only in the last file
    mean = np.exp(0.5 + 0.3 * x + 0.2 * (g == "c"))
    y = rng.poisson(mean)
    rare = np.select([row % 1499 == 7, row % 1999 == 11], ["zeros", "few"], "common")
    y[rare == "zeros"], y[rare == "few"] = 0, [0, 0, 3]
    return pd.DataFrame(
        {
            "y": y,
            "spread": rng.negative_binomial(2, 2 / (2 + mean)),
            "even": rng.binomial(4, mean / 20 + 0.3),
            "size": rng.gamma(5, 1 / (5 + x)),
            "x": x,
            "twice": 2 * x + 1,
            "gappy": np.where(row % 17 == 0, np.nan, rng.normal(size=ROWS)),
            "seconds": 1.7e9 + row,
            "g": g,
            "rare": rare,
            "w": rng.integers(0, 4, ROWS),
            "exposure": rng.uniform(1, 2, ROWS),
            "firm": [f"firm {i}" for i in row // 70],
            "year": row % 13,
        }
    )


@pytest.fixture(scope="module")
def dataset(frame, tmp_path_factory):
    return written(frame, tmp_path_factory.mktemp("parts"))


def both(formula, frame, dataset, rtol=1e-9, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jaxlm.FitWarning)
        whole, streamed = (jaxlm.fit(formula, table, **options) for table in (frame, dataset))
    assert (streamed.names, streamed.status) == (whole.names, whole.status)
    for name in MEMBERS:
        tolerance = 1e3 * rtol if name == "pvalue" else rtol
        assert_allclose(getattr(streamed, name), getattr(whole, name), tolerance, 1e-13, err_msg=name)
    return whole, streamed


def test_levels_centres_gaps_weights_and_offsets(frame, dataset, tmp_path):
    formula = "y ~ center(x) + g + gappy + offset(log(exposure))"
    whole, streamed = both(formula, frame, dataset, family="poisson", weights="w")
    assert str(streamed).splitlines()[:2] == str(whole).splitlines()[:2]
    streamed.save(tmp_path / "fit")
    for fit in streamed, jaxlm.load(tmp_path / "fit"), pickle.loads(pickle.dumps(streamed)):
        assert_allclose(fit.predict(frame[-50:]), whole.predict(frame[-50:]), rtol=1e-9)


def test_timestamps_and_aliased_columns(frame, dataset):
    streamed = both("y ~ x + seconds + twice", frame, dataset, rtol=1e-8)[1]
    assert np.isnan(streamed.coef).tolist() == [False, False, False, True]


def test_separation_in_a_level_that_a_sample_misses(frame, dataset):
    streamed = both("y ~ x + rare + twice", frame, dataset, family="poisson")[1]
    assert streamed.status == "no_finite_mle"
    assert np.isfinite(streamed.coef[2]) and streamed.coef[3] == -np.inf


@pytest.mark.parametrize(("response", "status"), [("spread", "converged"), ("even", "boundary")])
def test_further_parameters(response, status, frame, dataset):
    assert both(f"{response} ~ x", frame, dataset, 1e-8, family="negative_binomial")[1].status == status


@pytest.mark.parametrize("options", [{"cov": "HC3"}, {"cluster": "firm"}, {"cluster": ["firm", "year"]}])
def test_robust_covariances(options, frame, dataset):
    both("y ~ x + gappy", frame, dataset, family="poisson", **options)


def test_nested_models(frame, dataset):
    larger, smaller = (both(f, frame, dataset, family="poisson") for f in ("y ~ x + exposure", "y ~ x"))
    whole, streamed = (big.lr_test(small) for big, small in zip(larger, smaller, strict=True))
    assert_allclose([streamed.stat, larger[1].anova().stat[1]], whole.stat, rtol=1e-7)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"by": "g"}, "by="),
        ({"cov": "HAC", "lags": 2}, "HAC"),
        ({"cov": "jackknife", "cluster": "firm"}, "jackknife"),
        ({"error_cov": np.eye(2)}, "error_cov"),
        ({"firth": True, "family": "poisson"}, "firth"),
        ({"weights": np.ones(ROWS)}, "weights"),
        ({"fixed": {"x": [0, 1]}}, "batch"),
    ],
)
def test_what_cannot_stream_is_refused_by_name(options, name, dataset):
    with pytest.raises(ValueError, match=f"{name}.*dataset|dataset.*{name}"):
        jaxlm.fit("y ~ x", dataset, **options)


def test_members_that_need_the_rows(frame, tmp_path):
    fit = jaxlm.fit("y ~ x + gappy", written(frame, tmp_path), family="poisson")
    for name, member in {
        "fitted": lambda: fit.fitted,
        "residuals": fit.residuals,
        "bootstrap": lambda: fit.bootstrap(10, 0),
        "profile": lambda: fit.confint(method="profile"),
    }.items():
        with pytest.raises(ValueError, match=f"{name}.*dataset"):
            member()
    for profile in lambda: fit.profile({"x": [0]}), lambda: fit.derived(lambda b: b["x"], method="profile"):
        with pytest.raises(ValueError, match=r"profile.*dataset"):
            profile()
    os.utime(tmp_path / "part-1.parquet", (0, 0))
    with pytest.raises(ValueError, match=r"part-1\.parquet has changed"):
        fit.loglik  # noqa: B018


@pytest.mark.parametrize("fault", ["truncated", "overwritten", "absent", "retyped", "negative"])
def test_errors_name_the_file(fault, frame, tmp_path):
    dataset, path = written(frame[["y", "x"]], tmp_path), tmp_path / "part-1.parquet"
    content = path.read_bytes()
    if fault in ("truncated", "overwritten"):
        path.write_bytes(content[:-100] if fault == "truncated" else content[:4] + bytes(500) + content[504:])
    else:
        columns = {
            "absent": {"y": [1]},
            "retyped": {"y": [1], "x": ["1"]},
            "negative": {"y": [-1], "x": [0.5]},
        }
        pq.write_table(pa.table(columns[fault]), path)
    with pytest.raises(ValueError, match=r"part-1\.parquet"):
        jaxlm.fit("y ~ x", dataset, family="poisson")


def test_partitions_and_filters(frame, tmp_path):
    pq.write_to_dataset(pa.table(frame[["y", "x", "g"]]), tmp_path, partition_cols=["g"])
    dataset = ds.dataset(tmp_path, partitioning="hive")
    both("y ~ x + g", frame, dataset)
    both("y ~ x + g", frame[frame.x > 0], dataset.filter(ds.field("x") > 0))


def test_a_filter_does_not_hide_a_file_that_lacks_a_column(frame, tmp_path):
    dataset = written(frame, tmp_path)
    pq.write_table(pa.Table.from_pandas(frame[["y", "g"]]), tmp_path / "part-1.parquet")
    with pytest.raises(ValueError, match=r"part-1\.parquet has no column 'x'"):
        jaxlm.fit("y ~ x", dataset.filter(ds.field("y") >= 0))


def test_a_function_of_all_rows_is_refused(frame, tmp_path):
    def ranked(values):
        return np.argsort(np.argsort(values))

    dataset = written(frame, tmp_path)
    with pytest.raises(ValueError, match=r"'ranked\(x\)' needs all rows at once"):
        jaxlm.fit("y ~ ranked(x)", dataset)
    both("y ~ np.tanh(x)", frame, dataset)


def test_a_dataset_in_memory_is_not_changed_by_its_arrays(frame):
    columns = {name: frame[name].to_numpy(float, copy=True) for name in "yx"}
    fit = jaxlm.fit("y ~ x", ds.dataset(pa.table(columns)), family="poisson")
    columns["y"] *= 3
    assert_allclose(fit.loglik, jaxlm.fit("y ~ x", frame, family="poisson").loglik)


def test_wide_files_in_large_row_groups_give_the_exact_information(rng, tmp_path):
    X = np.c_[rng.random(70_000) < 0.01, rng.normal(size=(70_000, 17))]
    y = rng.poisson(np.exp(0.1 * X.sum(axis=1) - 2))
    table = pa.table({"y": y} | {f"x{j}": column for j, column in enumerate(X.T)})
    pq.write_table(table, tmp_path / "all.parquet", row_group_size=40_000)
    X = np.c_[np.ones(len(X)), X]
    for source in table, ds.dataset(tmp_path):
        fit = jaxlm.fit("y ~ .", source, family="poisson")
        mean = np.exp(X @ fit.coef)
        assert_allclose((y - mean) @ X, 0, atol=1e-9)
        assert_allclose(fit.se, np.sqrt(np.diag(np.linalg.inv(X.T * mean @ X))), rtol=1e-10)


def test_row_groups_longer_than_a_batch(frame, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxlm.inputs.files._BATCH_ROWS", 256)
    dataset = written(frame, tmp_path)
    both("y ~ x + g", frame, dataset)
    both("y ~ x + g", frame[frame.x > 0], dataset.filter(ds.field("x") > 0))


def test_a_maximum_on_the_edge_of_a_link(tmp_path, rng):
    x = np.arange(600) % 12.0
    y = rng.poisson(np.maximum(x - 2, 0))
    pq.write_table(pa.table({"x": x, "y": y}), tmp_path / "part.parquet")
    with pytest.warns(jaxlm.FitWarning):
        fit = jaxlm.fit("y ~ x", ds.dataset(tmp_path), family="poisson", link="identity")
    assert fit.status == "boundary"
    assert_allclose(fit.coef, [0, y.sum() / x.sum()], atol=1e-7)
