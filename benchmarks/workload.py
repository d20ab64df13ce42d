"""What a benchmark is made of: its data, jaxlm's call, the peers and the targets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Answer(NamedTuple):
    coef: Any
    se: Any = None  # some peers give no standard errors
    more: Any = None  # predictions, limits and test statistics


Draw = Callable[[int], tuple]  # from a seed to the inputs of one call
Call = Callable[[], Answer]  # all that is timed
Prepare = Callable[..., Call]  # takes the inputs, imports the library and converts to its types


class Missing(Exception):
    """A program or a data set is absent, so what needs it is skipped."""


@dataclass(frozen=True)
class Peer:
    """A rival. Peers of one name are settings of one program, and the fastest counts."""

    name: str
    prepare: Prepare
    first: float | None = None  # the least that its first call's time divided by jaxlm's may be
    warm: float | None = None  # the same for warm calls
    tolerance: float | None = 1e-6  # None where it solves another problem
    take: Callable[..., tuple] = lambda *inputs: inputs  # its own inputs, from the workload's
    share: float = 1.0  # the part of the work that it takes; its times are scaled to the whole
    setting: str = ""
    expected: Prepare | None = None  # jaxlm's answer to the same question, if not the timed one's start
    own: bool = False  # a baseline and no rival, such as another call of jaxlm
    imports: bool = False  # its first call is a whole process
    repeats: int = 3  # the fewest warm calls; with 0, there are none


class Floor(NamedTuple):
    """Work that no method can avoid."""

    bytes: float
    flops: float


@dataclass(frozen=True)
class Workload:
    size: str
    draw: Draw
    prepare: Prepare
    peers: Sequence[Peer]
    floor: Floor | None = None
    checked: Callable[..., Answer] | None = None  # from an answer and the inputs, the part that must agree
    limits: Mapping[str, float] = field(default_factory=dict)  # on entries of jaxlm's record
    memory: str | None = "host"  # where the peak is measured: "host", "device" or not at all
    imports: bool = False
    repeats: int = 5


def one_pass(values: int, rows: int, columns: int) -> Floor:
    """Read the inputs' values once, and form a predictor, a score and half an information matrix."""
    return Floor(8 * values, rows * columns * (columns + 5))


def scaled(count: int, scale: float, least: int = 8) -> int:
    return max(least, round(count * scale))


def leading(count: int) -> Callable[..., tuple]:
    """Return a `take` that keeps the design and the first `count` responses."""
    return lambda X, Y: (X, Y[:count])
