import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from jaxlm.tables import learn_encoders, needed_columns, read_frame


class Batches:
    def __init__(self, table):
        self.table, self.read = pa.table(table), 0

    def __call__(self):
        for batch in self.table.to_batches(20):
            self.read += 1
            yield batch


@pytest.mark.parametrize(
    ("formula", "batches_read"),
    [
        ("y ~ x + log(x):z + poly(x, 2, raw=True)", 1),
        ("y ~ a * g + C(k) + center(x) + scale(z) + bs(x, knots=[3]) + ns(x, knots=[2, 4])", 4),
        ("b ~ scale(I(center(x) ** 2)) + C(z > mean(z))", 8),
    ],
)
def test_streaming_learns_what_the_whole_table_teaches(formula, batches_read, data):
    data = data.sort_values(["a", "x"]).assign(w=np.arange(80) % 7, z=data.z + 1e6)  # a level comes last
    data.loc[5, "x"] = np.nan
    batches, options = Batches(data), {"numbers": {"weights": "w"}}
    encoders = learn_encoders(formula, None, batches, **options)
    assert batches.read == batches_read
    whole = read_frame(formula, data, **options)
    assert encoders.predictors[""].names == whole.encoders[""].names
    frames = [read_frame(formula, batch, encoders=encoders, **options) for batch in batches()]
    assert_allclose(
        np.vstack([f.matrices[""].dense() for f in frames]), whole.matrices[""].dense(), atol=1e-8
    )
    assert_allclose(np.hstack([f.responses for f in frames]), whole.responses)
    assert_allclose(np.hstack([f.usable for f in frames]), whole.usable)


def test_a_batch_may_have_no_usable_row(data):
    data.loc[:19, "a"] = None
    batches = Batches(data)
    encoders = learn_encoders("y ~ a + center(x)", None, batches)
    assert not read_frame("y ~ a + center(x)", next(batches()), encoders=encoders).usable.any()


@pytest.mark.parametrize(
    "term", ["bs(x, df=5)", "ns(x, df=3)", "cr(x, df=4)", "poly(x, 2)", "I(x - median(x))"]
)
def test_what_cannot_stream_is_refused_at_once(term, data):
    batches = Batches(data)
    with pytest.raises(ValueError, match="stream") as error:
        learn_encoders(f"y ~ {term}", None, batches)
    assert term in str(error.value)
    assert batches.read == 1


def test_needed_columns():
    names = ["u", "y", "x", "w", "c", "s"]
    needed = needed_columns("y ~ log(x)", {"sigma": "~ s"}, names, {"weights": "w"}, {"cluster": "c"})
    assert needed == ["y", "x", "w", "c", "s"]
