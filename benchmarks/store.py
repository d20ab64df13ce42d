"""Results on disk."""

import json
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"


def load(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text()) if path.exists() else {}


def comparable(path: Path, machine: dict[str, Any]) -> dict[str, Any]:
    """Return the stored results, or empty ones if those come from other hardware."""
    old = load(path)
    return (
        old if old and old["machine"]["hardware"] == machine["hardware"] else {"machine": {}, "records": {}}
    )


def update(path: Path, machine: dict[str, Any], records: dict[str, Any]) -> None:
    """Replace these records, and keep the others that are comparable."""
    records = comparable(path, machine)["records"] | records
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"machine": machine, "records": records}, indent=1) + "\n")
