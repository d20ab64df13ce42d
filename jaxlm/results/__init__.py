"""`Fit`, and the tables, text and files that come out of it."""

from jaxlm.results.base import Origin
from jaxlm.results.fit import Fit, compare, load
from jaxlm.results.hypothesis_tests import TestResult

__all__ = ["Fit", "Origin", "TestResult", "compare", "load"]
