"""Where a batch is computed. That follows from its size and its arrays alone, so a call keeps its digits."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from jaxlm.numerics import platforms
from jaxlm.objectives import Objective
from jaxlm.runtime import sizes
from jaxlm.runtime.devices import Devices, are_local
from jaxlm.runtime.remote import Remote, remotes
from jaxlm.runtime.threads import in_parallel

Item = TypeVar("Item")
Result = TypeVar("Result")

_UNDER_WAY = 4  # chunks on an accelerator: enough that copies overlap with work


class Placement(NamedTuple):
    """Functions that are not compiled run in NumPy if they can."""

    compiles_once: bool = True  # whether a function that runs only once is compiled
    compiles: bool = True  # and one that is repeated
    devices: Devices = ()  # none for the host's CPU, which reads NumPy's arrays in place
    by_rows: bool = False  # whether several devices share out the rows, rather than the problems
    lead: Remote | None = None  # an array that is on them already, and decides what each of them takes

    @classmethod
    def of(cls, model: Objective, size: int, problems: float, grouped: bool, mesh: Devices) -> "Placement":
        """Place `size` problems, whose job is as long as that of so many whole `problems`."""
        held = [leaf for leaf in remotes(model) if leaf.is_usable_on(leaf.devices)]
        lead = max(held, key=lambda leaf: (len(leaf.devices), leaf.size), default=None)
        if lead is not None and len(lead.devices) > 1:
            return cls(devices=lead.devices, by_rows=not lead.splits_problems, lead=lead)
        if len(mesh) > 1 and size < len(mesh) and not grouped and sizes.splits_rows(model):
            return cls(devices=mesh, by_rows=True)
        if len(mesh) > 1 and (size > 1 or grouped):
            return cls(devices=mesh)
        if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(model)):  # a random key
            return cls(devices=lead.devices if lead is not None else (), lead=lead)
        if problems * model.work < sizes.COMPILED_WORK:
            return cls(False, False)  # no device need even be started
        if lead is not None:
            return cls(devices=lead.devices, lead=lead)
        if mesh or sizes.repays_sending(model, problems):
            device = mesh[0] if mesh else platforms.default_device()
            if platforms.is_accelerator(device.platform) and platforms.has_float64(device.platform):
                return cls(devices=(device,))
        repays = partial(sizes.repays_compiling, model, problems, grouped)
        return cls(repays(repeated=False), repays(repeated=True))

    @property
    def is_accelerated(self) -> bool:
        return bool(self.devices) and platforms.is_accelerator(self.devices[0].platform)

    @property
    def table(self) -> sizes.Sizes:
        if not self.is_accelerated:
            return sizes.CPU
        return sizes.of_accelerator(self.devices, in_place=self.lead is not None)

    @property
    def ways(self) -> int:
        """How many devices share out the problems."""
        return 1 if self.by_rows else max(len(self.devices), 1)

    @property
    def row_ways(self) -> int:
        """And how many the rows."""
        return len(self.devices) if self.by_rows else 1

    def compiling(self) -> "Placement":
        return self._replace(compiles_once=True, compiles=True)

    def homes(self, problems: np.ndarray) -> np.ndarray:
        """Return the device of each tile, from the problems that the tiles belong to."""
        if self.lead is not None and self.lead.splits_problems:
            return self.lead.select(problems).homes
        return np.arange(len(problems)) * self.ways // max(len(problems), 1)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Map side by side, unless other processes must meet the same items in the same order."""
        if not are_local(self.devices):
            return map(function, items)
        return in_parallel(function, items, _UNDER_WAY if self.is_accelerated else None)
