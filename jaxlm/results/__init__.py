"""`Fit`, and the tables, text and files that come out of it."""

from jaxlm.results.comparison import compare
from jaxlm.results.fit import Fit, load
from jaxlm.results.hypothesis_tests import TestResult
from jaxlm.results.origin import Origin

__all__ = ["Fit", "Origin", "TestResult", "compare", "load"]
