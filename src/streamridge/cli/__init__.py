"""The `streamridge` command."""

import atexit
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence

from streamridge import StreamridgeError
from streamridge.cli.advice import explained
from streamridge.cli.arguments import parse_arguments

__all__ = ["main"]

_CLI_PACKAGES = ("clevercsv", "dateutil", "filelock", "ijson", "pyarrow", "python_calamine", "tqdm", "xopen")
_EXTRA_OF = dict.fromkeys(_CLI_PACKAGES, "cli") | {"matplotlib": "plot", "sqlglot": "sql"}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. Whatever a user can put right is one line on standard error."""
    options = parse_arguments(argv)
    # Arrow's allocator otherwise rounds each thread's small heap up to huge pages. It reads this on import.
    os.environ.setdefault("MIMALLOC_ALLOW_THP", "0")
    atexit.register(gc.freeze)  # or Python spends its last moments collecting the cycles of Numba's modules
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # names come from files, in any script
    try:
        importlib.import_module(f"streamridge.cli.commands.{options.command}").run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has what it wanted, as in `| head`. Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return _fail("interrupted", status=130)
    except ModuleNotFoundError as error:
        if (package := (error.name or "").partition(".")[0]) not in _EXTRA_OF:
            raise
        return _fail(
            f'{package} is not installed; run pip install ".[{_EXTRA_OF[package]}]" in the streamridge checkout'
        )
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except StreamridgeError as error:
        return _fail(explained(error))
    return 0


def _fail(message: str, status: int = 1) -> int:
    print(f"streamridge: error: {' '.join(message.splitlines())}", file=sys.stderr)
    return status
