"""What an entry point knows about a fit that the engine does not."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from jaxlm.tables import Encoder, Groups, Response


@dataclass(frozen=True)
class Origin:
    entry: str  # the function that was called
    encoders: Mapping[str, Encoder] = field(default_factory=dict)  # "" is the first predictor's
    response: Response | None = None
    response_names: tuple[str, ...] = ()
    groups: Groups | None = None
    kind: str = "pandas"  # of the tables that come back
    curve: Callable[..., Any] | None = None  # the `f` of `fit_curve`
    layout: Any = None  # for `mle` and `fit_curve`: the `Layout` of `start`
