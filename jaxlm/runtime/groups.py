"""Ragged groups of one table's rows, as problems."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

_CHEAP_PADDING = 2**15  # rows, which cost less than a further length would


class GroupRows(NamedTuple):
    """Runs of a table's rows, padded to one length: `(runs, length)`."""

    places: np.ndarray  # in the table
    real: np.ndarray  # which are not padding


@dataclass(frozen=True)
class Segments:
    """Problem i has the rows `order[starts[i] : starts[i] + sizes[i]]`."""

    order: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, codes: np.ndarray, count: int) -> "Segments":
        """Make `count` groups from each row's group, which is -1 for a row that is in none."""
        sizes = np.bincount(codes + 1, minlength=count + 1)
        narrow = (codes + 1).astype(np.min_scalar_type(count))  # NumPy sorts 16 bits or fewer by radix
        return cls(np.argsort(narrow, kind="stable"), np.cumsum(sizes)[:-1], sizes[1:])

    def select(self, index: np.ndarray) -> "Segments":
        return replace(self, starts=self.starts[index], sizes=self.sizes[index])

    def any(self, rows: np.ndarray) -> np.ndarray:
        """Return which problems have one of these rows of the table."""
        seen = np.concatenate([[0], np.cumsum(rows[self.order])])
        return seen[self.starts + self.sizes] > seen[self.starts]

    def rows(self, index: np.ndarray, length: int, first: np.ndarray | int = 0) -> GroupRows:
        """Return `length` rows of each of these problems, from their `first` on."""
        within = np.arange(length) + np.reshape(first, (-1, 1))
        sizes = self.sizes[index, None]
        # Padding repeats the group's last row: at this problem's coefficients, another's could give NaN.
        places = self.order.take(self.starts[index, None] + np.minimum(within, sizes - 1), mode="clip")
        return GroupRows(places, within < sizes)

    def tile_counts(self, index: np.ndarray, length: int) -> np.ndarray:
        """Return how many tiles of `length` rows each of these problems takes."""
        return np.maximum(-(-self.sizes[index] // length), 1)

    def tiles(self, index: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Return for each of those tiles its problem's place in `index`, and its first row in the problem."""
        counts = self.tile_counts(index, length)
        owners = np.arange(len(index)).repeat(counts)
        return owners, length * (np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners])

    def by_length(self, index: np.ndarray, exact: bool) -> list[tuple[np.ndarray, int]]:
        """Return these problems in sets, each with a length that holds their rows, and if `exact` no more."""
        lengths = (self.sizes if exact else self.whole_lengths())[index]
        return [(index[lengths == length], int(length)) for length in np.unique(lengths)]

    def whole_lengths(self) -> np.ndarray:
        """Return for each problem one of a few lengths that holds all its rows."""
        lengths = 2 ** np.ceil(np.log2(np.maximum(self.sizes, 16))).astype(np.int64)
        for shorter, longer in pairwise(np.unique(lengths)):
            if (lengths == shorter).sum() * (longer - shorter) <= _CHEAP_PADDING:
                lengths[lengths == shorter] = longer
        return lengths
