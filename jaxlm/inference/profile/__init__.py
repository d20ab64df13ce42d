"""The likelihood with some quantities held and all else refitted: on a grid, and at its limits."""

from jaxlm.inference.profile.grids import on_grid, read_grids
from jaxlm.inference.profile.intervals import of_coefficients, of_function
from jaxlm.inference.profile.landscape import Landscape

__all__ = ["Landscape", "of_coefficients", "of_function", "on_grid", "read_grids"]
