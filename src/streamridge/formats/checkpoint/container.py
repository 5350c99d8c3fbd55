"""The container: an uncompressed ZIP of a JSON manifest and `.npy` arrays, with its own SHA-256 as its comment."""

import hashlib
import io
import json
import os
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, NamedTuple, Self

import numpy as np
from numpy.lib import format as npy

from streamridge.errors import CheckpointError
from streamridge.support.files import naming_in_errors, replacing

VERSION = 3
MOST_BYTES = 20 << 30
_MOST_MANIFEST_BYTES = 256 << 20
_MANIFEST = "manifest.json"
_DIGEST_LENGTH = 64
_READ_BYTES = 1 << 20
_CLASSES = {
    "stream": "StreamingRidge",
    "keyed": "KeyedRidge",
    "model": "RidgeModel",
    "table": "KeyedModel",
    "shared": "SharedModel",
}


class Contents(NamedTuple):
    manifest: dict[str, Any]
    arrays: dict[str, np.ndarray]


class Archive:
    """A checkpoint that is being written. Arrays go out as they come, so that a large model is never held twice."""

    def __init__(self, members: zipfile.ZipFile, kind: str) -> None:
        self._members, self._kind = members, kind

    def write_arrays(self, arrays: dict[str, np.ndarray]) -> None:
        for name, array in arrays.items():  # a bare ZipInfo has a fixed date, so equal states give equal bytes
            with self._members.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=array.nbytes > 1 << 30) as member:
                npy.write_array(member, np.ascontiguousarray(array, array.dtype.newbyteorder("<")), (1, 0), False)

    def finish(self, contents: Contents) -> None:
        """Write the last arrays, and the manifest."""
        self.write_arrays(contents.arrays)
        manifest = {"format": "streamridge", "version": VERSION, "kind": self._kind, **contents.manifest}
        self._members.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest, allow_nan=False))


def _digest(file: BinaryIO) -> bytes:
    """Of all but the comment, at whose start it leaves the file."""
    digest, length = hashlib.sha256(), file.seek(0, os.SEEK_END) - _DIGEST_LENGTH
    file.seek(0)
    for start in range(0, length, _READ_BYTES):
        digest.update(file.read(min(_READ_BYTES, length - start)))
    return digest.hexdigest().encode()


@contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except (CheckpointError, MemoryError):
        raise
    except Exception as error:  # damage can surface as nearly any exception of zipfile, json or NumPy
        raise CheckpointError(
            f"this is not a streamridge checkpoint, or it is truncated or damaged ({type(error).__name__}: {error}); "
            "restore an earlier copy"
        ) from error


def _check_size(size: int, most: int = MOST_BYTES) -> None:
    if size > most:
        raise CheckpointError(
            f"the checkpoint claims {size:,} bytes, past the limit of {most:,}; it is not a valid one"
        )


def unpack(data: bytes) -> Contents:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise CheckpointError(f"got a {type(data).__name__}; expected the bytes of a checkpoint. For a file, use load")
    with _refusing_damage(), zipfile.ZipFile(file := io.BytesIO(data)) as archive:
        members = archive.infolist()
        _check_size(sum(member.file_size for member in members), min(len(data), MOST_BYTES))
        _check_size(archive.getinfo(_MANIFEST).file_size, _MOST_MANIFEST_BYTES)
        manifest = json.loads(archive.read(_MANIFEST))
        if manifest["format"] != "streamridge":
            raise ValueError(f"its format is {manifest['format']!r}")
        if manifest["version"] > VERSION:
            raise CheckpointError(
                f"the checkpoint has format version {manifest['version']}, and this release reads up to {VERSION}; "
                "upgrade streamridge to open the newer file"
            )
        if _digest(file) != file.read():
            raise ValueError("its checksum does not match")
        if manifest["kind"] not in _CLASSES:
            raise ValueError(f"its kind is {manifest['kind']!r}")
        names = (member.filename for member in members if member.filename != _MANIFEST)
        return Contents(manifest, {name.removesuffix(".npy"): _array(archive.read(name)) for name in names})


def _array(data: bytes) -> np.ndarray:
    """Unlike `numpy.load`, this allocates no more than the bytes hold, whatever their header claims."""
    stream = io.BytesIO(data)
    npy.read_magic(stream)
    shape, fortran_order, dtype = npy.read_array_header_1_0(stream)
    if fortran_order or dtype.str not in ("<f8", "<i8", "<i4"):
        raise ValueError(f"it holds an array of {dtype}")
    return np.frombuffer(data, dtype, offset=stream.tell()).reshape(shape).astype(dtype.newbyteorder("="))


def read_file(path: str | os.PathLike[str]) -> bytes:
    _check_size(Path(path).stat().st_size)
    return Path(path).read_bytes()


class Storable(ABC):
    """Saving and loading, for streams and models alike. `pickle` and `copy` go through the same format."""

    _kind: ClassVar[str]

    @abstractmethod
    def _write(self, archive: Archive) -> None: ...

    @classmethod
    @abstractmethod
    def _restore(cls, contents: Contents) -> Self: ...

    def _pack(self, file: BinaryIO) -> None:
        with zipfile.ZipFile(file, "w") as members:
            self._write(Archive(members, self._kind))
            members.comment = bytes(_DIGEST_LENGTH)
        file.write(_digest(file))

    def to_bytes(self) -> bytes:
        """The checkpoint. Making it solves nothing and changes nothing."""
        self._pack(buffer := io.BytesIO())
        return buffer.getvalue()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the checkpoint atomically and durably: after a crash, the file is the old one or the new one."""
        with naming_in_errors(path), replacing(path) as file:
            self._pack(file)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Open a checkpoint, or raise `CheckpointError`."""
        return cls._from_contents(unpack(data))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Open a checkpoint file, or raise `CheckpointError`."""
        return cls.from_bytes(read_file(path))

    @classmethod
    def _from_contents(cls, contents: Contents) -> Self:
        if contents.manifest["kind"] != cls._kind:
            found = _CLASSES[contents.manifest["kind"]]
            raise CheckpointError(f"the checkpoint holds a {found}, not a {cls.__name__}; open it with {found}.load")
        with _refusing_damage():
            return cls._restore(contents)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_bytes, (self.to_bytes(),)
