"""One progress bar for a call, fed by every loop over chunks or blocks inside it."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

Item = TypeVar("Item")
_DELAY = 1.0  # seconds; shorter work shows no bar
_current: ContextVar["Progress | None"] = ContextVar("progress", default=None)


class Progress:
    """A scope in which `tracked` loops show. Within another such scope, the outer one decides."""

    def __init__(self, wanted: bool | None) -> None:
        self._wanted, self._passes = wanted, 0
        self._bar: Any = None

    def __enter__(self) -> None:
        self._began, self._token = time.monotonic(), _current.set(_current.get() or self)
        if self._wanted and _current.get() is self:
            self._open(1)

    def __exit__(self, error: Any, *_: Any) -> None:
        _current.reset(self._token)
        if self._bar is not None:
            if error is None:
                self._bar.update(self._bar.total - self._bar.n)
            self._bar.close()

    def follow(
        self, items: Iterable[Item], total: int, unit: str, size: Callable[[Item], int]
    ) -> Iterator[Item]:
        self._passes += 1
        done, shown = 0, False
        for item in items:
            done += size(item)
            if self._wanted is None and time.monotonic() - self._began > _DELAY:
                self._wanted = _is_watched()
            if self._wanted:
                if not shown:
                    self._open(total, f"jaxlm, pass {self._passes}", unit)
                    shown = True
                self._bar.update(done - self._bar.n)
            yield item

    def _open(self, total: int, title: str = "jaxlm", unit: str = "fit") -> None:
        if self._bar is None:
            self._bar = _tqdm()(total=total, desc=title, unit=f" {unit}", unit_scale=True, leave=False)
        else:
            self._bar.desc, self._bar.unit = title, f" {unit}"
            self._bar.reset(total)


def tracked(
    items: Iterable[Item], total: int, unit: str, size: Callable[[Item], int] = lambda _: 1
) -> Iterable[Item]:
    """`items`, each of which moves the bar by its `size`."""
    progress = _current.get()
    return items if progress is None or total == 1 else progress.follow(items, total, unit, size)


def _in_notebook() -> bool:
    return "ipykernel" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


def _is_watched() -> bool:
    return _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())


def _tqdm() -> Any:
    from importlib import import_module, util

    widgets = _in_notebook() and util.find_spec("ipywidgets")  # without them tqdm.auto warns
    return import_module("tqdm.auto" if widgets else "tqdm").tqdm
