"""Runs functions of an objective on its rows: in NumPy or compiled, on threads, devices or streams.

It knows no statistics, and nothing else compiles.
"""

from jaxlm.runtime.batch import Batch
from jaxlm.runtime.chunks import Chunk
from jaxlm.runtime.groups import Segments
from jaxlm.runtime.threads import precise

__all__ = ["Batch", "Chunk", "Segments", "precise"]
