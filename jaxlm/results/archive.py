"""The saved file: a zip of one JSON document and plain arrays, each with a checksum."""

import io
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

VERSION = 1
_DOCUMENT = "fit.json"


def write(
    path: str | os.PathLike[str], document: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> None:
    """Whatever happens, `path` holds either its old contents or all of the new."""
    path, text = (
        Path(path),
        json.dumps({"format": "jaxlm", "version": VERSION, "arrays": list(arrays), **document}, indent=1),
    )
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                archive.writestr(_DOCUMENT, text)
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                        np.lib.format.write_array(entry, np.asarray(array), allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    with open(path, "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            document = json.loads(archive.read(_DOCUMENT))
            if document["format"] != "jaxlm":
                raise KeyError("format")
            if document["version"] <= VERSION:
                return document, {name: _array(archive, name) for name in document["arrays"]}
        except (
            zipfile.BadZipFile,
            zlib.error,
            LookupError,
            ValueError,
            TypeError,
            EOFError,
            OSError,
            RuntimeError,
        ) as error:
            raise damaged(path, error) from error
    raise ValueError(
        f"{os.fspath(path)} has the format version {document['version']}, which is newer than the version "
        f"{VERSION} that this jaxlm reads. Upgrade jaxlm."
    )


def damaged(path: str | os.PathLike[str], error: Exception) -> ValueError:
    return ValueError(f"{os.fspath(path)} is damaged, or is not a saved jaxlm fit: {error!r}")


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    # Read whole, so that the checksum is verified before a header is believed.
    return np.lib.format.read_array(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)
