"""What a benchmark is made of: jaxlm's call, its peers and the targets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


class Answer(NamedTuple):
    coef: Any
    se: Any = None  # some peers give no standard errors


Call = Callable[[], Answer]


def answer(fit: Any) -> Answer:
    return Answer(fit.coef, fit.se)


@dataclass(frozen=True)
class Peer:
    """A rival. Peers of one name are settings of one program, and the fastest counts."""

    name: str
    prepare: Callable[[], Call]  # imports and converts, untimed; ModuleNotFoundError skips the peer
    target: float | None = None  # the least that its time divided by jaxlm's may be
    tolerance: float | None = 1e-6  # None where it solves another problem
    share: float = 1.0  # the part of the work that it does; its time is scaled to the whole
    setting: str = ""
    expected: Call | None = None  # jaxlm's answer to the same question, if not the timed one's start
    own: bool = False  # another call of jaxlm, as a baseline


@dataclass(frozen=True)
class Workload:
    size: str
    call: Call
    peers: Sequence[Peer]
    floor: "Floor | None" = None
    first_call_limit: float | None = None  # seconds
    memory: str | None = "host"  # where the peak is measured: "host", "device" or not at all
    memory_limit: float | None = None  # bytes, for the whole process
    repeats: int = 5


class Floor(NamedTuple):
    """Work that no method can avoid."""

    bytes: float
    flops: float


def one_pass(*inputs: Any, rows: int, columns: int) -> Floor:
    """Read the inputs once, and form a predictor, a score and half an information matrix."""
    return Floor(sum(a.nbytes for a in inputs), rows * columns * (columns + 5))


def scaled(count: int, scale: float, least: int = 8) -> int:
    return max(least, round(count * scale))
