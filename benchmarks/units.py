"""Numbers as text, to three digits. None is written as nothing."""


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{_digits(seconds)} s" if seconds >= 0.9995 else f"{_digits(seconds * 1e3)} ms"


def size(count: float | None) -> str:
    if count is None:
        return ""
    return f"{_digits(count / 1e9)} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def times(ratio: float | None) -> str:
    return "" if ratio is None else f"{_digits(ratio)}×"


def _digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
