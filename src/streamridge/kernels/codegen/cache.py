"""A compile cache that is safe to leave on.

Numba's own raises where no folder is writable, misses edits to helpers in other files, and loads damaged
machine code. This one keeps a checksummed file per kernel and CPU, and treats any trouble as a miss.
"""

import hashlib
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.serialize import dumps

from streamridge.support.files import replace_file

_DIGEST_BYTES = 32
_PACKAGE = Path(__file__).parents[2]
_IMPORT = re.compile(rb"^from streamridge\.([\w.]+) import (\w*)", re.MULTILINE)

after_storing: list[Callable[[], None]] = []
"""Called whenever a kernel has had to be compiled, and other processes can now load it."""


@cache
def _read(source: Path) -> tuple[bytes, list[Path]]:
    """A file's digest, and the files of this package that it imports from."""
    text, imported = source.read_bytes(), list[Path]()
    for module, name in _IMPORT.findall(text):
        path = _PACKAGE.joinpath(*module.decode().split("."))
        imported += filter(Path.is_file, [path.with_suffix(".py"), path / "__init__.py", path / f"{name.decode()}.py"])
    return hashlib.sha256(text).digest(), imported


@cache
def _source_digest(source: Path) -> bytes:
    """Of all the code that may be compiled into a function in this file. A plugin may use any file in its folder."""
    sources = [source] if source.is_relative_to(_PACKAGE) else sorted(source.parent.glob("*.py"))
    for known in sources:  # the list grows as it is gone through
        sources += [imported for imported in dict.fromkeys(_read(known)[1]) if imported not in sources]
    versions = f"{numba.__version__} {llvmlite.__version__}".encode()
    return hashlib.sha256(versions + b"".join(_read(known)[0] for known in sources)).digest()


class KernelCache(NullCache):  # type: ignore[misc]
    """Stores one function's machine code where Numba would, valid until its file or one that it imports changes."""

    def __init__(self, function: Callable[..., Any], allocates: bool) -> None:
        self._function, self._allocates = function, allocates
        # Taken now, since the files may be upgraded under a running process before its first compile.
        self._sources = _source_digest(Path(function.__code__.co_filename))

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
            for notify in tuple(after_storing):
                notify()
