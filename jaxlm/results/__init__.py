"""`Fit`, and the tables, text and files that come out of it."""

from jaxlm.results.fit import Fit
from jaxlm.results.origin import Origin

__all__ = ["Fit", "Origin"]
