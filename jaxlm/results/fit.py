"""The result of a fit."""

from jaxlm.results.members import Members


class Fit(Members):
    """One fitted model, or a batch of them. A batch puts its axes first in every member."""
