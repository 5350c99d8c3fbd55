"""Solving or tuning a state as the options say."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamridge import KeyedRidge, NoDataError, StreamridgeError
from streamridge.cli.advice import explained
from streamridge.cli.errors import CommandError
from streamridge.cli.keys import cells_of, have_fits
from streamridge.cli.memos import recall
from streamridge.cli.omissions import counted
from streamridge.cli.questions import FitQuestion
from streamridge.cli.reading.table import Floats
from streamridge.cli.results import ClusterColumn, Result
from streamridge.cli.states import Model, open_state
from streamridge.distributed.partitioned import Stream
from streamridge.support.files import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_OPTIONS_THAT_SOLVE = ("tune", "plot", "errors", "l1", "shared", "only", "statistics")


def solving_changes(options: argparse.Namespace) -> dict[str, Any]:
    """--alpha and --solver, where given, as arguments of StreamingRidge."""
    alpha = options.alpha[0] if options.alpha and len(options.alpha) == 1 else options.alpha
    return {name: value for name, value in {"alpha": alpha, "solver": options.solver}.items() if value is not None}


def check_plot_format(path: str | None) -> None:
    """Before the rows are read."""
    if path:
        from matplotlib.backend_bases import FigureCanvasBase  # an extra of its own

        if Path(path).suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
            raise CommandError(f"cannot tell a picture format from {path}; end the name in .png, .svg or .pdf")


def save_plot(figure: "Figure", path: str) -> None:
    with replacing(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:].lower())


def solve(ridge: Stream, question: FitQuestion, options: argparse.Namespace) -> Result:
    """Under --tune, this also sets the state's alpha to the best one, and with --l1s its l1."""
    if not (options.tune or options.plot):
        return _result(ridge, question)
    l1s: dict[str, Any] = {"l1s": options.l1s} if options.l1s else {}
    with _sparing_other_keys(ridge):
        tuning = ridge.tune(options.alphas, **l1s)
    if options.plot:
        save_plot(tuning.plot(), options.plot)
    curve = {"alphas": tuning.alphas, "errors": tuning.errors, "best_alpha": tuning.best_alpha}
    curve |= {"l1s": tuning.l1s, "best_l1": tuning.best_l1} if l1s else {}
    if not options.tune:
        return replace(_result(ridge, question), curve=curve)
    ridge.configure(alpha=tuning.best_alpha)
    tuned_by = f"Alpha was chosen by {tuning.method} among {_extent(tuning.alphas)}."
    if tuning.l1s is not None:
        question = replace(question, l1=[tuning.best_l1])
        question.save_in(ridge)
        tuned_by += f" So was l1, among {_extent(tuning.l1s)}."
    return replace(_result(ridge, question), curve=curve, tuned_by=tuned_by)


def _extent(candidates: Floats) -> str:
    least, greatest = candidates.min(), candidates.max()
    return f"{len(candidates)} values from {least:.3g} to {greatest:.3g}" if least < greatest else f"only {least:.3g}"


def _result(ridge: Stream, question: FitQuestion) -> Result:
    if not isinstance(ridge, KeyedRidge):
        l1: dict[str, Any] = {"l1": question.l1} if any(question.l1) else {}
        model: Model = ridge.solve(features=question.features or None, errors=question.errors, **l1)
    elif question.shared:
        model = ridge.solve_shared(errors=question.errors)
    else:
        return _result_by_key(ridge, question)
    columns = recall(ridge, "cluster") if question.errors == "cluster" else []
    return Result(model, clusters=ClusterColumn(columns[0], ridge.options.folds) if columns else None)


@contextmanager
def _sparing_other_keys(ridge: Stream) -> Iterator[None]:
    """A key that cannot be solved gets NaN, and blocks no other."""
    on_invalid = ridge.options.on_invalid
    ridge.configure(on_invalid="skip" if isinstance(ridge, KeyedRidge) else on_invalid)
    try:
        yield
    finally:
        ridge.configure(on_invalid=on_invalid)


def _result_by_key(ridge: KeyedRidge, question: FitQuestion) -> Result:
    with _sparing_other_keys(ridge):
        model = ridge.solve(statistics=question.statistics)
    if not model.keys:
        raise NoDataError("no data: no key has rows")
    unsolved = list(compress(model.keys, ~have_fits(model)))
    try:
        for key in unsolved[:1]:
            ridge[key].solve()  # for the reason
    except StreamridgeError as error:
        if len(unsolved) == len(model.keys):
            raise
        example = ", ".join(cells_of(unsolved[0]))
        reason = explained(error)
        return Result(model, unsolved=f"No fit for {counted(len(unsolved), 'key')}, such as {example!r}: {reason}")
    return Result(model)


def open_for_solving(options: argparse.Namespace) -> Stream | Model:
    """The state that the options name, with --alpha and --solver applied."""
    state, changes = open_state(options.state), solving_changes(options)
    if isinstance(state, Stream):
        state.configure(**changes)
    elif changes or any(getattr(options, name, None) for name in _OPTIONS_THAT_SOLVE):
        raise CommandError(f"{options.state} is a fitted model, which cannot be solved again; give the stream's state")
    return state


def fitted(state: Stream | Model, options: argparse.Namespace) -> Model:
    return state if isinstance(state, Model) else _result(state, FitQuestion.of(state, options)).model
