"""Row log-likelihoods and their links. Nothing here knows of designs or batches."""

from jaxlm.families.builtin import find_family
from jaxlm.families.definition import Family, family
from jaxlm.families.likelihood import Likelihood, bind
from jaxlm.families.links import Link

__all__ = ["Family", "Likelihood", "Link", "bind", "family", "find_family"]
