"""A curve on a table of groups, which takes the program that suits the rows that are cut from it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import jax

from jaxlm.designs.curve import Curve
from jaxlm.numerics.lengths import AnyLength
from jaxlm.numerics.programs import Program


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GroupedCurve(Curve):
    programs: AnyLength | None = None  # None once it is cut into tiles

    @classmethod
    def of_groups(
        cls, f: Callable[..., Any], x: Any, names: Sequence[str], lengths: Iterable[int]
    ) -> "GroupedCurve":
        """Trace `f(x, **params)` for groups of these `lengths`. The arrays in `x` are `(rows,)`."""

        def traced(length: Any) -> Program:
            rows = jax.ShapeDtypeStruct((length,), float)
            return Curve.of(f, jax.tree.map(lambda _: rows, x), names).function

        programs = AnyLength.of(traced, lengths)
        return cls(programs.at(_length(x)), x, len(names), programs=programs)

    @property
    def couples_rows(self) -> bool:
        return self.programs is not None and self.programs.couples_rows

    @property
    def work(self) -> int:
        return super().work if self.programs is None else self.programs.work(_length(self.x))

    def map_rows(self, function: Callable[[Any], Any]) -> Self:
        mapped = super().map_rows(function)
        if self.programs is None or _length(mapped.x) == _length(self.x):
            return mapped
        return replace(mapped, function=self.programs.at(_length(mapped.x)), programs=None)

    def flattened(self, flatten: Callable[[Any, int], Any]) -> Self:
        return self.map_rows(lambda leaf: flatten(leaf, 1))  # its programs are batched already


def _length(x: Any) -> int:
    return jax.tree.leaves(x)[0].shape[-1]
