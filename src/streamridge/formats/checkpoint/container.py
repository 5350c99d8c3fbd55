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
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.lib import format as npy

from streamridge.errors import CheckpointError
from streamridge.support.files import replace_file

VERSION = 3
MOST_BYTES = 20 << 30
_MOST_MANIFEST_BYTES = 256 << 20
_MANIFEST = "manifest.json"
_DIGEST_LENGTH = 64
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


def pack(kind: str, contents: Contents) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:  # a bare ZipInfo has a fixed date, so equal states give equal bytes
        manifest = {"format": "streamridge", "version": VERSION, "kind": kind, **contents.manifest}
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest, allow_nan=False))
        for name, array in contents.arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=array.nbytes > 1 << 30) as member:
                npy.write_array(member, np.ascontiguousarray(array, array.dtype.newbyteorder("<")), (1, 0), False)
        archive.comment = bytes(_DIGEST_LENGTH)
    with buffer.getbuffer() as view:
        view[-_DIGEST_LENGTH:] = _digest(view)
    return buffer.getvalue()


def _digest(data: bytes | memoryview) -> bytes:
    return hashlib.sha256(memoryview(data)[:-_DIGEST_LENGTH]).hexdigest().encode()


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
    with _refusing_damage(), zipfile.ZipFile(io.BytesIO(data)) as archive:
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
        if _digest(data) != bytes(data[-_DIGEST_LENGTH:]):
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
    def _contents(self) -> Contents: ...

    @classmethod
    @abstractmethod
    def _restore(cls, contents: Contents) -> Self: ...

    def to_bytes(self) -> bytes:
        """The checkpoint. Making it solves nothing and changes nothing."""
        return pack(self._kind, self._contents())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the checkpoint atomically and durably: after a crash, the file is the old one or the new one."""
        replace_file(path, self.to_bytes())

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
