"""Saving over, and into, what users really have on their disks."""

import errno
import io
import os
import stat
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from streamridge import StreamingRidge
from streamridge.support.files import replacing

OWNER, COLLEAGUE, TEAM = 60_001, 60_002, 60_003
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make another user's file")


@pytest.fixture
def ridge():
    ridge = StreamingRidge()
    ridge.update([[0.0], [1.0]], [1.0, 3.0])
    return ridge


@pytest.fixture
def owners_file():
    """Another user's file, in a folder that anybody can reach and write to."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        path = Path(folder, "state")
        path.write_bytes(b"old")
        os.chown(path, OWNER, TEAM)
        yield path


@contextmanager
def as_colleague():
    groups = os.getgroups()
    os.setgroups([TEAM])
    os.seteuid(COLLEAGUE)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setgroups(groups)


def access(path):
    status = path.stat()
    return status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)


def fail_to_sync_folders(monkeypatch, code):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", fsync)


@needs_root
def test_saving_over_another_users_file_keeps_its_owner(ridge, owners_file):
    owners_file.chmod(0o640)
    ridge.save(owners_file)
    assert access(owners_file) == (OWNER, TEAM, 0o640)
    assert StreamingRidge.load(owners_file).n_rows == 2


@needs_root
def test_an_ordinary_user_cannot_take_a_file_that_they_may_only_read(ridge, owners_file):
    owners_file.chmod(0o644)
    ridge.to_bytes()  # imports what saving needs, while this process can still read it
    with as_colleague(), pytest.raises(PermissionError, match="another user"):
        ridge.save(owners_file)
    assert (list(owners_file.parent.iterdir()), owners_file.read_bytes()) == ([owners_file], b"old")


@needs_root
def test_a_teams_file_stays_open_to_the_team(owners_file):
    owners_file.chmod(0o660)
    with as_colleague(), replacing(owners_file) as file:
        file.write(b"new")
    assert (access(owners_file), owners_file.read_bytes()) == ((COLLEAGUE, TEAM, 0o660), b"new")


@pytest.mark.parametrize(("make", "message"), [(os.mkfifo, "pipe"), (os.mkdir, "directory")])
def test_only_a_regular_file_is_replaced(make, message, ridge, tmp_path):
    path = tmp_path / "state"
    make(path)
    before = path.stat().st_mode
    with pytest.raises(OSError, match=message) as caught:
        ridge.save(path)
    assert (caught.value.filename, list(tmp_path.iterdir()), path.stat().st_mode) == (str(path), [path], before)


@pytest.mark.parametrize("name", ["岭" * 80, "𠮷" * 63, "a" * 255], ids=["3 bytes", "4 bytes", "1 byte"])
def test_any_name_that_the_file_system_allows(name, ridge, tmp_path):
    ridge.save(tmp_path / name)
    assert StreamingRidge.load(tmp_path / name).n_rows == 2


@pytest.mark.parametrize("code", [errno.EINVAL, errno.ENOTSUP, errno.EACCES, errno.EBADF], ids=errno.errorcode.get)
def test_saving_where_a_folder_cannot_be_synced(code, ridge, tmp_path, monkeypatch):
    fail_to_sync_folders(monkeypatch, code)
    ridge.save(tmp_path / "state")
    assert StreamingRidge.load(tmp_path / "state").n_rows == 2


def test_a_failing_disk_is_not_taken_for_one_that_cannot_sync(ridge, tmp_path, monkeypatch):
    fail_to_sync_folders(monkeypatch, errno.EIO)
    with pytest.raises(OSError, match="Input/output"):
        ridge.save(tmp_path / "state")


def test_a_link_stays_a_link(ridge, tmp_path):
    (tmp_path / "latest").symlink_to("state")
    ridge.save(tmp_path / "latest")
    assert (tmp_path / "latest").is_symlink()
    assert StreamingRidge.load(tmp_path / "state").n_rows == 2


def test_a_new_file_gets_the_usual_permissions(ridge, tmp_path):
    (tmp_path / "usual").touch()
    ridge.save(tmp_path / "state")
    assert access(tmp_path / "state") == access(tmp_path / "usual")


def test_text_streams_into_a_private_draft_and_appears_at_the_end(tmp_path):
    path = tmp_path / "out.csv"
    path.write_bytes(b"old")
    path.chmod(0o600)
    with replacing(path) as file, io.TextIOWrapper(file, encoding="utf-8") as text:
        text.write("é" * 100_000)
        (draft,) = tmp_path.glob(".*.tmp")
        assert (access(draft), path.read_bytes()) == (access(path), b"old")
        assert draft.stat().st_size > 100_000
    assert (list(tmp_path.iterdir()), path.read_text("utf-8")) == ([path], "é" * 100_000)


def test_an_error_in_the_block_keeps_its_own_file_name_and_the_old_file(tmp_path):
    path = tmp_path / "out.csv"
    path.write_bytes(b"old")
    with pytest.raises(FileNotFoundError, match="absent"), replacing(path) as file:
        file.write((tmp_path / "absent").read_bytes())
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")
