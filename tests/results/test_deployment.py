import io
import json
import os
import pickle
import subprocess
import sys
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlm


@jaxlm.family(mu="log")
def rate(y, mu, log_mu):
    return y * log_mu - mu


def growth(x, a, b):
    return a * jnp.exp(b * x)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.jaxlm"


def rewrite(path, name, change):
    with zipfile.ZipFile(path) as archive:
        entries = {entry: archive.read(entry) for entry in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for entry, content in entries.items():
            archive.writestr(entry, change(content) if entry == name else content)


def test_a_loaded_fit_summarizes_and_predicts(counts, grouped, table, path):
    spline = jaxlm.fit("y ~ ns(x, df=3)", table, weights="exposure", cov="HC1")
    for fit in (counts, grouped[1:], spline):
        fit.save(path)
        loaded, new = pickle.loads(pickle.dumps(jaxlm.load(path))), table[table.g != "a"]
        assert str(loaded) == str(fit)
        assert loaded.tidy().equals(fit.tidy()) and loaded.glance().equals(fit.glance())
        assert_array_equal(*(one.predict_interval(new, kind="observation") for one in (loaded, fit)))
        assert_array_equal(loaded.evaluate(new), fit.evaluate(new))
    assert [file.name for file in path.parent.iterdir()] == [path.name]


def test_no_rows_are_saved(table, path):
    jaxlm.fit("y ~ x", table, weights=table.exposure, offset=list(table.z)).save(path)
    with zipfile.ZipFile(path) as archive:
        contents = b"".join(map(archive.read, archive.namelist()))
    for value in table[["x", "y", "z", "exposure"]].iloc[5]:
        assert np.float64(value).tobytes() not in contents and repr(value).encode() not in contents
    with pytest.raises(ValueError, match="offset="):
        jaxlm.load(path).predict(table)
    with pytest.raises(ValueError, match="rows"):
        jaxlm.load(path).residuals()


def test_the_users_code_is_passed_to_load(table, path):
    def half(x):
        return x / 2

    fit = jaxlm.fit("count ~ half(x)", table, family=rate)
    fit.save(path)
    with pytest.raises(ValueError, match="family=rate"):
        jaxlm.load(path)
    with pytest.raises(ValueError, match="functions="):
        jaxlm.load(path, rate)
    loaded = jaxlm.load(path, rate, functions={"half": half})
    assert_array_equal(loaded.predict(table, parameter="mu"), fit.predict(table, parameter="mu"))

    fit = jaxlm.fit_curve(growth, table.x, table["count"], {"b": 0, "a": 1})
    fit.save(path)
    assert list(jaxlm.load(path).params) == ["b", "a"]
    with pytest.raises(ValueError, match="curve="):
        jaxlm.load(path).predict(table.x)
    assert_array_equal(jaxlm.load(path, curve=growth).predict(table.x), fit.predict(table.x))


def test_damaged_and_newer_files_are_refused(linear, path):
    linear.save(path)
    whole, objects = path.read_bytes(), io.BytesIO()
    for content in (b"", whole[: len(whole) // 2], whole[:100] + b"?" * 8 + whole[108:]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            jaxlm.load(path)
    np.save(objects, np.array([{}]))
    changes = [
        ("matrix.npy", lambda _: objects.getvalue(), "damaged"),
        ("fit.json", lambda text: json.dumps({**json.loads(text), "names": ["x"]}), "damaged"),
        ("fit.json", lambda text: json.dumps({**json.loads(text), "version": 99}), "newer"),
    ]
    for name, change, message in changes:
        path.write_bytes(whole)
        rewrite(path, name, change)
        with pytest.raises(ValueError, match=message):
            jaxlm.load(path)


def test_a_failed_save_keeps_the_old_file(linear, counts, path, monkeypatch):
    def full(*_, **__):
        raise OSError("No space left")

    linear.save(path)
    monkeypatch.setattr(np.lib.format, "write_array", full)
    with pytest.raises(OSError):
        counts.save(path)
    assert str(jaxlm.load(path)) == str(linear) and len(list(path.parent.iterdir())) == 1


def test_saving_keeps_permissions_and_links(linear, counts, path):
    link = path.with_name("latest")
    link.symlink_to(path.name)
    linear.save(link)  # which points to nothing yet
    for mode in (0o600, 0o666):
        path.chmod(mode)
        os.utime(path, (0, 0))
        counts.save(link)
        assert link.is_symlink() and path.stat().st_mode & 0o777 == mode and path.stat().st_mtime > 0
    assert str(jaxlm.load(path)) == str(counts) and len(list(path.parent.iterdir())) == 2


def test_only_a_regular_file_is_replaced(linear, path):
    os.mkfifo(path)
    with pytest.raises(OSError, match="Not a regular file"):
        linear.save(path)
    assert path.is_fifo()


def header(shape, descr="<f8"):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": shape})
    return file.getvalue()


def with_origin(**claims):
    def change(text):
        document = json.loads(text)
        return json.dumps(document | {"origin": document["origin"] | claims})

    return change


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("matrix.npy", lambda _: header((10**14,))),
        ("matrix.npy", lambda _: header((10**14, 0))),
        ("matrix.npy", lambda _: header((1,), "<U500000000")),
        ("matrix.npy", lambda _: header((2**20,)) + bytes(2**23)),
        ("matrix.npy", lambda content: content + bytes(2**23)),
        ("fit.json", lambda text: text + b" " * 2**25),
        ("fit.json", with_origin(shape=[10**12])),
        ("fit.json", with_origin(layout={"shape": [10**12]})),
        ("fit.json", with_origin(groups={"by": ["g"], "keys": [["a"]], "types": ["<U500000000"]})),
    ],
)
def test_a_claimed_size_takes_no_memory(linear, path, name, change):
    linear.save(path)
    rewrite(path, name, change)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="damaged"):
            jaxlm.load(path)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_a_version_1_file_still_loads():
    # R: glm(carb ~ log(wt) + factor(cyl), poisson, mtcars)
    fit = jaxlm.load(Path(__file__).with_name("version_1.jaxlm"))
    assert_allclose(fit.predict({"wt": [2.5, 4], "cyl": [4, 8]}), [1.54656984, 3.50032636], rtol=1e-7)
    assert_allclose([fit.se[1], fit.aic], [0.61458191, 113.827704], rtol=1e-6)
    assert "poisson" in str(fit)


def test_pickles_carry_functions_to_another_process(grouped, table):
    scale, parts = 2.0, jnp.ones(2)  # a literal in the traced code, and an array that it captures
    fits = [
        grouped,
        jaxlm.fit("count ~ x", table, family=rate.with_(mean=lambda mu: mu)),
        jaxlm.fit_curve(jax.jit(lambda x, a: parts.sum() * a * x), table.x, table.y, {"a": 1}),
        jaxlm.mle(lambda p, y: -((y - scale * p["m"][0]) ** 2) / 2, {"m": [0.0]}, table.y.to_numpy()),
    ]
    code = "import pickle, sys; print([float(f.loglik.sum()) for f in pickle.load(sys.stdin.buffer)])"
    done = subprocess.run([sys.executable, "-c", code], input=pickle.dumps(fits), capture_output=True)
    assert not done.returncode, done.stderr.decode()
    assert_allclose(json.loads(done.stdout), [fit.loglik.sum() for fit in fits], rtol=1e-13)


def test_a_pickle_is_refused_once_a_global_has_changed(table):
    shift = 1.0
    fit = jaxlm.mle(lambda m, y: -((y - m - shift) ** 2) / 2, 0.0, table.y.to_numpy())
    shift = 2.0
    with pytest.raises(pickle.PicklingError, match="has changed"):
        pickle.dumps(fit)


def test_threads_disturb_neither_each_other_nor_jax(table):
    def work(k):
        fit = jaxlm.fit("y ~ x", table.assign(y=k * table.y))
        return fit.predict(table), jnp.ones(1).dtype

    with ThreadPoolExecutor(4) as pool:
        predictions, types = zip(*pool.map(work, range(1, 9)), strict=True)
    line = np.polyval(np.polyfit(table.x, table.y, 1), table.x)
    assert_allclose(predictions, np.outer(range(1, 9), line), rtol=1e-10)
    assert set(types) == {np.dtype("float32")} and not jax.config.jax_enable_x64
