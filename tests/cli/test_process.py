"""The command as a process: pipes, terminals, signals, and what it imports."""

import os
import pty
import re
import shlex
import signal
import subprocess
import sys
import termios
from pathlib import Path

import pytest

COMMAND = [sys.executable, "-m", "streamridge"]


def test_solvers_are_listed(cli):
    listed = cli.json("solvers")
    assert {"cholesky", "qr", "cg", "positive"} <= set(listed["solvers"])
    assert re.search(r"^qr +\w", cli("solvers").out, re.MULTILINE)


@pytest.mark.parametrize("command", ["", "fit", "predict", "score", "export", "merge", "show", "solvers"])
def test_help(cli, command):
    assert cli(f"{command} --help").out.startswith(f"usage: streamridge {command}")


def test_a_missing_extra_is_one_line():
    code = "import sys; sys.modules['pyarrow'] = None; from streamridge.cli import main; sys.exit(main(['fit', 'a']))"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.returncode == 1
    assert re.fullmatch(r'streamridge: error: pyarrow is not installed; .*"\.\[cli\]".*\n', process.stderr)


def test_a_terminal_gets_a_progress_bar_and_a_plain_csv_needs_no_heavy_import(cli, sales):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    code = "import sys; from streamridge.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    arguments = [sys.executable, "-c", code, "fit", "sales.csv", "--target", "y"]
    process = subprocess.run(
        arguments, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TQDM_MININTERVAL": "0"}
    )
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    assert re.search(r"sales.csv 100%.*600 rows", shown)
    assert not {"pandas", "matplotlib", "clevercsv", "pyarrow.parquet"} & set(process.stdout.decode().split())


def test_an_interrupt_while_waiting_on_a_pipe_leaves_the_state(cli, sales):
    cli("fit sales.csv --target y --out state")
    before = Path("state").read_bytes()
    arguments = [*COMMAND, "fit", "-", "--resume", "--out", "state"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(Path("sales.csv").read_bytes() * 200)  # returns once the command is reading
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=60) == 130
        assert process.stderr.read() == b"streamridge: error: interrupted\n"
    assert Path("state").read_bytes() == before


def test_of_two_runs_that_resume_one_state_the_second_waits(cli, sales):
    resume = ["--target", "y", "--resume", "--out", "state"]
    with subprocess.Popen([*COMMAND, "fit", "-", *resume], stdin=subprocess.PIPE) as first:
        first.stdin.write(Path("sales.csv").read_bytes() * 20)  # returns once the command is reading
        first.stdin.flush()
        with subprocess.Popen([*COMMAND, "fit", "sales.csv", *resume], stderr=subprocess.PIPE) as second:
            notice = second.stderr.readline()
            first.stdin.close()
            second.communicate(timeout=60)
    assert notice == b"Waiting for another run to finish with state.\n"
    assert cli.json("show state")["n_rows"] == 21 * 600


def test_a_state_that_appears_during_a_run_is_not_replaced(cli, sales):
    arguments = [*COMMAND, "fit", "-", "--target", "y", "--out", "state"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as slow:
        slow.stdin.write(Path("sales.csv").read_bytes() * 20)  # returns once the command is reading
        slow.stdin.flush()
        cli("fit sales.csv --target y --out state")
        assert b"already a state" in slow.communicate(timeout=300)[1]
    assert cli.json("show state")["n_rows"] == 600


def test_a_reader_that_stops_early_causes_no_complaint(cli, sales):
    cli("fit sales.csv --target y --out state")
    arguments = [*COMMAND, "predict", "state", *["sales.csv"] * 20]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"predicted_y\n"
        process.stdout.close()
        assert process.stderr.read() == b""


def test_the_commands_in_the_manual_run(cli, repository):
    manual = (repository / "docs/cli.md").read_text(encoding="utf-8")
    for name, content in re.findall(r"`(\w+\.\w+)`:\n\n```(?:csv|toml)\n(.*?)```", manual, re.DOTALL):
        Path(name).write_text(content, encoding="utf-8")
    commands = re.findall(r"^streamridge (.*)", manual, re.MULTILINE)
    first, *_ = [cli("", *shlex.split(command)) for command in commands]
    assert f"```text\n{first.err.lstrip()}```" in manual
