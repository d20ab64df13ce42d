"""Ragged groups of one table's rows, as problems."""

from dataclasses import dataclass, replace

import numpy as np

_MOST_SHAPES = 4  # each padded length is a compilation


@dataclass(frozen=True)
class Segments:
    """Problem i has the rows `order[starts[i] : starts[i] + sizes[i]]`, padded to `lengths[i]`."""

    order: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, codes: np.ndarray, count: int) -> "Segments":
        """From each row's group, which is -1 for a row that is in none."""
        sizes = np.bincount(codes + 1, minlength=count + 1)
        narrow = (codes + 1).astype(np.min_scalar_type(count))  # NumPy sorts 16 bits or fewer by radix
        order = np.argsort(narrow, kind="stable")
        return cls(order, np.cumsum(sizes)[:-1], sizes[1:], _lengths(sizes[1:]))

    def select(self, index: np.ndarray) -> "Segments":
        return replace(self, starts=self.starts[index], sizes=self.sizes[index], lengths=self.lengths[index])

    def any(self, rows: np.ndarray) -> np.ndarray:
        """Which problems have one of these rows of the table."""
        seen = np.concatenate([[0], np.cumsum(rows[self.order])])
        return seen[self.starts + self.sizes] > seen[self.starts]

    def rows(self, index: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
        """The table's row in each of `length` places of these problems, and which places are not padding."""
        places = np.arange(length)
        return self.order.take(self.starts[index, None] + places, mode="clip"), places < self.sizes[
            index, None
        ]


def _lengths(sizes: np.ndarray) -> np.ndarray:
    """Powers of two, thinned out wherever that adds the least padding."""
    lengths = 2 ** np.ceil(np.log2(np.maximum(sizes, 16))).astype(np.int64)
    while len((found := np.unique(lengths, return_counts=True))[0]) > 1:
        kinds, counts = found
        added = counts[:-1] * np.diff(kinds)
        cheapest = added.argmin()
        if len(kinds) <= _MOST_SHAPES and added[cheapest] > 2**15:
            break
        lengths[lengths == kinds[cheapest]] = kinds[cheapest + 1]
    return lengths
