"""Results on disk."""

import json
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"


def load(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text()) if path.exists() else {}


def update(path: Path, machine: dict[str, Any], records: dict[str, Any]) -> None:
    """Replace these records and keep the others, unless those come from other hardware."""
    old = load(path)
    if old and old["machine"]["hardware"] == machine["hardware"]:
        records = old["records"] | records
        machine = machine | {"versions": old["machine"]["versions"] | machine["versions"]}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"machine": machine, "records": records}, indent=1) + "\n")
