"""A compile cache that is safe to leave on.

Numba's own raises where no folder is writable, misses edits to helpers in other files, and loads damaged
machine code. This one keeps a checksummed file per kernel and CPU, and treats any trouble as a miss.
"""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.serialize import dumps

from streamridge.files import replace_file

_DIGEST_BYTES = 32
_KERNELS = Path(__file__).parents[1]


@cache
def _source_digest(folder: Path) -> bytes:
    """Of all the code that may be compiled into a function in this folder."""
    digest = hashlib.sha256(f"{numba.__version__} {llvmlite.__version__}".encode())
    for source in sorted({*folder.glob("*.py"), *_KERNELS.rglob("*.py")}):
        digest.update(source.read_bytes())
    return digest.digest()


class KernelCache(NullCache):  # type: ignore[misc]
    """Stores one function's machine code where Numba would, valid until a kernel or a file in its folder changes."""

    def __init__(self, function: Callable[..., Any], allocates: bool) -> None:
        self._function, self._allocates = function, allocates
        # Taken now, since the files may be upgraded under a running process before its first compile.
        self._sources = _source_digest(Path(function.__code__.co_filename).parent)

    @cached_property
    def _numba(self) -> Any:
        return CompileResultCacheImpl(self._function)

    def _path(self, signature: Any, codegen: Any) -> Path:
        captured = [cell.cell_contents for cell in self._function.__closure__ or ()]  # compiled in as constants
        described = repr((signature, codegen.magic_tuple())).encode() + dumps(captured)
        variant = hashlib.sha256(described).hexdigest()[:16]
        return Path(self._numba.locator.get_cache_path(), f"{self._numba.filename_base}.{variant}.nbc")

    def _checksum(self, payload: bytes) -> bytes:
        return hashlib.sha256(self._sources + payload).digest()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if self._allocates:  # loading all of Numba's implementations takes half a second and 50 MB
            target_context.refresh()
        with suppress(OSError, RuntimeError):  # RuntimeError is Numba's "no writable folder"
            stored = self._path(sig, target_context.codegen()).read_bytes()
            checksum, payload = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
            if checksum == self._checksum(payload):
                return self._numba.rebuild(target_context, pickle.loads(payload))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals or cres.lifted:  # the code holds addresses that only this process has
            return
        with suppress(OSError, RuntimeError):
            payload = dumps(self._numba.reduce(cres))
            replace_file(self._path(tuple(sig), cres.codegen), self._checksum(payload) + payload)
