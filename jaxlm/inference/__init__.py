"""What follows from the estimates: covariances, tests, intervals and diagnostics, always for a batch."""

from jaxlm.inference.distributions import Test, adjust
from jaxlm.inference.solution import Solution

__all__ = ["Solution", "Test", "adjust"]
