"""From a table's frame to the inputs of a regression."""

import numpy as np

from jaxlm.designs import Coded, Columnar, Constant, Dense, Design, Dummies
from jaxlm.families.links import PROBABILITY
from jaxlm.inputs.arrays import as_rows
from jaxlm.inputs.regression import Inputs, Predictor, per_row
from jaxlm.options import Options
from jaxlm.runtime import Segments
from jaxlm.tables import Frame, Matrix, stack_columns

_DENSE_ENTRIES = 2**19  # up to here a dense design costs less than compiling for its factors would
_MOST_VECTORS = 64  # columns; each is an argument of the compiled program


def inputs_of(frame: Frame, responses: object, options: Options, total: int = 0) -> Inputs:
    """Return a frame's inputs. In a stream, `total` counts all rows, so that batches are stored alike."""
    rows = len(frame.usable)
    if frame.response_levels and options.family.limits != PROBABILITY and options.family.builtin:
        name, levels = next(iter(frame.response_levels.items()))
        raise ValueError(
            f"The response {name!r} is a factor, with the levels {levels}. Use family='binomial'."
        )
    y = as_rows(responses, "responses", rows) if frame.responses is None else frame.responses
    if frame.response is not None and len(y) == 1:
        y = y[0]
    groups = lengths = None
    if frame.groups is not None:
        count = len(frame.groups.keys[frame.groups.by[0]])
        groups = Segments.of(np.where(frame.usable, frame.groups.codes, -1), count)
        lengths = np.bincount(frame.groups.codes + 1, minlength=count + 1)[1:]

    # Many responses share the products of a dense design, and groups and Firth's penalty need one.
    keeps_codes = groups is None and not options.firth and options.error_cov is None
    keeps_codes &= y.size < 16 * rows or rows * len(frame.encoders[""].names) > 2**26
    predictors = {}
    for key, matrix in frame.matrices.items():
        names = frame.encoders[key].names
        if not names and not key:
            raise ValueError("The formula has no coefficient to estimate.")
        design: Design = Constant()
        if not key:
            design = design_of(matrix, keeps_codes, total or rows, in_place=total > 0)
        elif names != ("Intercept",):
            design = design_of(matrix, False, total or rows, in_place=False)
        predictors[key] = Predictor(design, names, offset=matrix.offset)
    named = {what: given for what, given in options.numbers.items() if isinstance(given, str)}
    numbers = per_row(frame.numbers, rows)
    intercept = np.zeros((1, len(predictors[""].names)), bool)
    intercept[0, list(frame.encoders[""].terms.get("Intercept", ()))] = True
    return Inputs(
        y,
        predictors,
        numbers,
        frame.usable,
        frame.invalid,
        groups,
        frame.response_names,
        named,
        frame.labels,
        intercept,
        lengths,
        own_designs=True,
    )


def design_of(matrix: Matrix, keeps_codes: bool, total: int, in_place: bool = False) -> Design:
    """Return the design that stores `matrix` best. With `in_place` it may be the table's own memory."""
    widths = [block.width for block in matrix.blocks]
    dummies = sum(block.width for block in matrix.blocks if block.codes is not None)
    if not keeps_codes or dummies < 16 or total * sum(widths) <= _DENSE_ENTRIES:
        narrow = in_place and sum(widths) <= _MOST_VECTORS
        return Columnar(tuple(matrix.columns())) if narrow else Dense(matrix.dense())
    spans = np.split(np.arange(sum(widths)), np.cumsum(widths)[:-1])
    dense = [(block, span) for block, span in zip(matrix.blocks, spans, strict=True) if block.codes is None]
    coded = [
        (block, span) for block, span in zip(matrix.blocks, spans, strict=True) if block.codes is not None
    ]
    return Coded(
        Dense(
            stack_columns([column for block, _ in dense for column in block.columns], len(matrix.complete))
        ),
        tuple(Dummies(block.codes, block.values, block.width) for block, _ in coded),
        tuple(int(j) for _, span in dense + coded for j in span),
    )
