"""Solving or tuning a state as the options say."""

import argparse
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

from streamridge import KeyedRidge, NoDataError, StreamridgeError
from streamridge.cli.errors import CommandError
from streamridge.cli.keys import have_fits
from streamridge.cli.memos import Stream
from streamridge.cli.omissions import counted
from streamridge.cli.results import Result
from streamridge.cli.states import Model, check_output, open_state
from streamridge.files import replacing


def solving_changes(options: argparse.Namespace) -> dict[str, Any]:
    """--alpha and --solver, where given, as arguments of StreamingRidge."""
    alpha = options.alpha[0] if options.alpha and len(options.alpha) == 1 else options.alpha
    return {name: value for name, value in {"alpha": alpha, "solver": options.solver}.items() if value is not None}


def check_tuning_options(options: argparse.Namespace, other_files: list[str]) -> None:
    """Find what is wrong with them before the rows are read."""
    if options.plot:
        from matplotlib.backend_bases import FigureCanvasBase  # an extra of its own

        check_output(options.plot, other_files)
        if Path(options.plot).suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
            raise CommandError(f"cannot tell a picture format from {options.plot}; end the name in .png, .svg or .pdf")


def solve(ridge: Stream, options: argparse.Namespace) -> Result:
    """Under --tune, this also sets the state's alpha to the best one."""
    if not (options.tune or options.plot):
        return _result(ridge)
    tuning = ridge.tune(options.alphas)
    if options.plot:
        with replacing(options.plot) as file:
            tuning.plot().savefig(file, format=Path(options.plot).suffix[1:].lower())
    curve = {"alphas": tuning.alphas, "errors": tuning.errors, "best_alpha": tuning.best_alpha}
    if not options.tune:
        return replace(_result(ridge), curve=curve)
    ridge.configure(alpha=tuning.best_alpha)
    span = f"{len(tuning.alphas)} values from {min(tuning.alphas):.3g} to {max(tuning.alphas):.3g}"
    return replace(_result(ridge), curve=curve, tuned_by=f"Alpha was chosen by {tuning.method} among {span}.")


def _result(ridge: Stream) -> Result:
    """A key that cannot be solved gets NaN, and blocks no other."""
    if not isinstance(ridge, KeyedRidge):
        return Result(ridge.solve())
    on_invalid = ridge.options.on_invalid
    try:
        model = ridge.configure(on_invalid="skip").solve()
    finally:
        ridge.configure(on_invalid=on_invalid)
    if not model.keys:
        raise NoDataError("no data: no key has rows")
    unsolved = list(compress(model.keys, ~have_fits(model)))
    try:
        for key in unsolved[:1]:
            ridge[key].solve()  # for the reason
    except StreamridgeError as error:
        if len(unsolved) == len(model.keys):
            raise
        return Result(model, unsolved=f"No fit for {counted(len(unsolved), 'key')}, such as {unsolved[0]!r}: {error}")
    return Result(model)


def open_for_solving(options: argparse.Namespace) -> Stream | Model:
    """The state that the options name, with --alpha and --solver applied."""
    state, changes = open_state(options.state), solving_changes(options)
    if isinstance(state, Stream):
        state.configure(**changes)
    elif changes or getattr(options, "tune", None) or getattr(options, "plot", None):
        raise CommandError(f"{options.state} is a fitted model, which cannot be solved again; give the stream's state")
    return state


def fitted(state: Stream | Model) -> Model:
    return state if isinstance(state, Model) else _result(state).model
