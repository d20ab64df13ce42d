"""The saved file: a zip of one JSON document and plain arrays, each with a checksum."""

import errno
import json
import math
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

VERSION = 2
_DOCUMENT = "fit.json"
# A file may unpack to `_ALLOWANCE` bytes and a multiple of its size. `write` packs at most 230 to 1, and
# text is allowed less, since it grows again when it is parsed.
_ALLOWANCE = 2**24
_DOCUMENT_RATIO, _TOTAL_RATIO = 50, 250
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    LookupError,
    ValueError,
    TypeError,
    EOFError,
    OSError,
    RuntimeError,
)


def write(
    path: str | os.PathLike[str], document: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> None:
    """Write the file. Whatever happens, `path` holds either its old contents or all of the new."""
    text = json.dumps({"format": "jaxlm", "version": VERSION, "arrays": list(arrays), **document}, indent=1)
    with (
        _replacing(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        # A huge document is stored as it is, so that it is within the limit however well it would pack.
        archive.writestr(_DOCUMENT, text, zipfile.ZIP_STORED if len(text) > _ALLOWANCE else None)
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, np.asarray(array), allow_pickle=False)


@contextmanager
def _replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Yield a new file, which on success takes the place and the permissions of the one at `path`."""
    target = Path(os.path.realpath(path))  # a link stays, and its target is renewed
    try:
        old = target.stat()
    except FileNotFoundError:
        old = None
    if old and not target.is_file():
        raise OSError(
            errno.EISDIR if target.is_dir() else errno.EINVAL, "Not a regular file", os.fspath(path)
        )
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    mode = 0o600 if old else 0o666  # no one else may open it before it has the old file's permissions
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if old:
                for owner in ((-1, old.st_gid), (old.st_uid, -1)) if hasattr(os, "chown") else ():
                    with suppress(OSError):  # only root may give a file away
                        os.chown(partial, *owner)
                shutil.copystat(target, partial)  # with its access lists; writing then renews the time
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the document and the arrays. Each size is checked before memory is taken for it."""
    with open(path, "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            _check_sizes(archive, os.fstat(file.fileno()).st_size)
            with archive.open(_DOCUMENT) as entry:  # a read without a size would unpack past the stated one
                document = json.loads(entry.read(archive.getinfo(_DOCUMENT).file_size))
            if document["format"] != "jaxlm":
                raise KeyError("format")
            if document["version"] <= VERSION:
                # The largest array is a covariance for each problem, unless there are few coefficients.
                most = max(math.prod(map(int, document["shape"])), 1) * max(len(document["names"]), 8) ** 2
                names = dict.fromkeys(document["arrays"])
                return document, {name: _array(archive, f"{name}.npy", most) for name in names}
        except _DAMAGE as error:
            raise damaged(path, error) from error
    raise ValueError(
        f"{os.fspath(path)} has the format version {document['version']}, which is newer than the version "
        f"{VERSION} that this jaxlm reads. Upgrade jaxlm."
    )


def damaged(path: str | os.PathLike[str], error: Exception) -> ValueError:
    """Return the error for a file that cannot be read."""
    return ValueError(f"{os.fspath(path)} is damaged, or is not a saved jaxlm fit: {error!r}")


def _check_sizes(archive: zipfile.ZipFile, size: int) -> None:
    entries = archive.infolist()
    if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in entries):
        raise ValueError("it is packed by another method than deflate")  # which could not be read in parts
    for what, unpacked, ratio in (
        (_DOCUMENT, archive.getinfo(_DOCUMENT).file_size, _DOCUMENT_RATIO),
        ("it", sum(entry.file_size for entry in entries), _TOTAL_RATIO),
    ):
        if unpacked > (limit := _ALLOWANCE + ratio * size):
            raise ValueError(f"{what} unpacks to {unpacked:,} bytes, and the limit for its size is {limit:,}")


def _array(archive: zipfile.ZipFile, name: str, most: int) -> np.ndarray:
    """Return an array of at most `most` numbers, whose header agrees with its length."""
    with archive.open(name) as entry:
        if np.lib.format.read_magic(entry) != (1, 0):
            raise ValueError(f"{name} has an unknown header")
        shape, _, dtype = np.lib.format.read_array_header_1_0(entry)
        held = archive.getinfo(name).file_size - entry.tell()
        if dtype.kind not in "biuf" or math.prod(shape) * dtype.itemsize != held:
            raise ValueError(f"{name} claims {shape} values of {dtype}, but holds {held:,} bytes")
        if math.prod(max(length, 1) for length in shape) > most:
            raise ValueError(f"{name} has the shape {shape}, which is more than this fit can need")
        entry.seek(0)
        return np.lib.format.read_array(entry, allow_pickle=False)  # its last byte verifies the checksum
