"""Database servers of the tests' own, on loopback and in a temporary folder."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import closing, contextmanager
from glob import glob
from pathlib import Path

import pg8000.dbapi
import pymysql
import pytest

from integrations.support import wait_until

LOOPBACK = "127.0.0.1"
OWNER = "nobody" if os.name == "posix" and os.geteuid() == 0 else None
"""Neither server runs as root."""


def _program(name):
    debian_folders = ["/usr/sbin", *glob("/usr/lib/postgresql/*/bin")]
    path = shutil.which(name, path=os.pathsep.join([*debian_folders, os.environ["PATH"]]))
    return path or pytest.skip(f"{name} is not installed")


def _spare_port():
    with socket.create_server((LOOPBACK, 0)) as spare:
        return spare.getsockname()[1]


@contextmanager
def _folder():
    """Not under pytest's, which only its own user may enter."""
    with tempfile.TemporaryDirectory() as folder:
        if OWNER:
            shutil.chown(folder, OWNER)
        yield folder


@contextmanager
def _running(command, folder, when_ready):
    log = Path(folder, "log")
    with log.open("w") as output, subprocess.Popen(command, cwd=folder, user=OWNER, stderr=output) as server:
        try:
            wait_until(lambda: when_ready in log.read_text() or server.poll() is not None)
            assert server.poll() is None, log.read_text()
            yield
        finally:
            server.terminate()


@contextmanager
def postgres():
    initdb, server, port = _program("initdb"), _program("postgres"), _spare_port()
    with _folder() as folder:
        create = [initdb, "data", "--username=tests", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        subprocess.run(create, cwd=folder, user=OWNER, check=True, stdout=subprocess.DEVNULL)
        command = [server, "-D", "data", "-h", LOOPBACK, "-p", str(port), "-k", "", "-F", "--jit=off"]
        with (
            _running(command, folder, "ready to accept connections"),
            closing(pg8000.dbapi.connect("tests", LOOPBACK, "postgres", port)) as connection,
        ):
            connection.autocommit = True
            yield connection


@contextmanager
def mariadb():
    server, port = _program("mariadbd"), _spare_port()
    with _folder() as folder:
        command = [server, "--no-defaults", f"--datadir={folder}", f"--socket={folder}/socket", "--skip-grant-tables"]
        command += [f"--bind-address={LOOPBACK}", f"--port={port}", "--character-set-server=utf8mb4"]
        with (
            _running(command, folder, "ready for connections"),
            pymysql.connect(host=LOOPBACK, port=port, autocommit=True) as connection,
        ):
            connection.query("CREATE DATABASE tests")
            connection.select_db("tests")
            yield connection
