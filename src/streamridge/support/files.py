"""Writing a file so that a crash leaves either the old one or the new one."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

# File systems allow 255 bytes in a name, and a character takes up to four.
_CHARACTERS_OF_NAME_IN_DRAFT = 50


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """An open binary file that atomically and durably becomes the file at `path`, if the block ends without an error.

    A file already there passes on its owner and permissions, and a link stays a link. Anything but a regular file is
    refused before the block starts. The block may close the file, as a text wrapper around it does.
    """
    target = Path(os.path.realpath(path))
    draft = _draft_of(target)
    with ExitStack() as cleanup:
        with naming_in_errors(path):
            old = _status_of_regular_file(path)
            cleanup.callback(_discard, draft)
            # Nobody else may open the draft of a private file, even while it is empty.
            mode = 0o666 if old is None else 0o600
            raw = cleanup.enter_context(open(draft, "x+b", 0, opener=lambda name, flags: os.open(name, flags, mode)))
            if old is not None:
                _keep_owner(raw.fileno(), target, old)
                draft.chmod(stat.S_IMODE(old.st_mode))
        with open(raw.fileno(), "w+b", closefd=False) as file:
            yield file
        with naming_in_errors(path):
            os.fsync(raw.fileno())
            raw.close()
            draft.replace(target)
    _sync_folder(target.parent)


def replace_file(path: str | os.PathLike[str], content: bytes) -> None:
    """Make `content` the file at `path`, with the guarantees of `replacing`."""
    with naming_in_errors(path), replacing(path) as file:
        file.write(content)


@contextmanager
def creating_folder(path: Path) -> Iterator[Path]:
    """A folder to fill, which atomically and durably becomes `path` if the block ends without an error.

    Of several processes that try, one succeeds and the others get a `FileExistsError`.
    """
    draft = _draft_of(path)
    draft.mkdir(parents=True)
    try:
        yield draft
        _sync_folder(draft)
        try:
            draft.rename(path)
        except OSError as error:
            if error.errno == errno.ENOTEMPTY:
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), os.fspath(path)) from None
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    _sync_folder(path.parent)


def _draft_of(target: Path) -> Path:
    return target.with_name(f".{target.name[:_CHARACTERS_OF_NAME_IN_DRAFT]}.{secrets.token_hex(8)}.tmp")


@contextmanager
def naming_in_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Errors name the user's file, not its draft."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None


def _status_of_regular_file(path: str | os.PathLike[str]) -> os.stat_result | None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Is a pipe, socket or device, which saving would replace; name a regular file")
    return status


def _keep_owner(draft_descriptor: int, target: Path, old: os.stat_result) -> None:
    new = os.fstat(draft_descriptor)
    if new.st_gid != old.st_gid:
        with suppress(OSError):  # only a member of a group may give it a file
            os.fchown(draft_descriptor, -1, old.st_gid)
    if new.st_uid != old.st_uid:
        try:
            os.fchown(draft_descriptor, old.st_uid, -1)
        except OSError:  # only a privileged process may give a file away
            if not os.access(target, os.W_OK, effective_ids=True):
                raise OSError(
                    errno.EACCES, "Belongs to another user, who has not let you write to it; name another file"
                ) from None


def _discard(draft: Path) -> None:
    with suppress(OSError):
        draft.unlink()


def _sync_folder(folder: Path) -> None:
    """Make a rename durable. Windows, some network mounts and write-only folders cannot, and the file is saved."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno in (errno.EIO, errno.ENOSPC):  # the disk failed, so the caller must not rely on the file
            raise
