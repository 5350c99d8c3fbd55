"""`streamridge fit`"""

import argparse
import json
import sys
from contextlib import nullcontext

from streamridge import ClockError, NoDataError, StreamridgeError
from streamridge.cli.advice import explained
from streamridge.cli.errors import CommandError
from streamridge.cli.files import Files
from streamridge.cli.learning import FileLearner
from streamridge.cli.memos import Stream, restore_options
from streamridge.cli.omissions import Omissions, counted
from streamridge.cli.questions import FitQuestion
from streamridge.cli.results import Result
from streamridge.cli.solving import check_plot_format, solve
from streamridge.cli.states import alone_with, check_outputs, check_state_output, has_content, open_stream

_KEYS_SHOWN = 20


def run(options: argparse.Namespace) -> None:
    check_outputs([options.out, options.plot], [*options.files, options.terms])
    check_plot_format(options.plot)
    omissions = Omissions(options.strict)
    with alone_with(options.out) if options.resume else nullcontext():
        resuming = options.resume and has_content(options.out)
        resumed = open_stream(options.out) if resuming else None
        if resumed is not None:
            restore_options(resumed, options)
        elif options.out:
            check_state_output(options.out)
        learner = FileLearner(options, omissions, resumed)
        question = FitQuestion.of(learner.ridge, options)
        result = _solve_and_save(learner.learn(Files(options, omissions)), question, omissions, options)

    if options.json:
        counts = {"learned": learner.learned, "replayed": learner.replayed, "expired": learner.expired}
        print(json.dumps(result.as_json() | {"state": options.out} | counts | omissions.as_json()))
        return
    print(result.as_text(_KEYS_SHOWN if options.out else None), flush=True)
    print(file=sys.stderr)
    omissions.print()
    expired = f" ({learner.expired:,} already too old to matter)" if learner.expired else ""
    replayed = f", and skipped {learner.replayed:,} that the state already had" if learner.replayed else ""
    saved = f"{'Updated' if resuming else 'Saved'} {options.out}." if options.out else "Give --out STATE to save them."
    print(f"Learned {counted(learner.learned, 'row')}{expired}{replayed}. {saved}", file=sys.stderr)


def _solve_and_save(ridge: Stream, question: FitQuestion, omissions: Omissions, options: argparse.Namespace) -> Result:
    """Solving comes first, so that a failure leaves an existing state as it was."""
    question.save_in(ridge)
    try:
        result = solve(ridge, question, options)
    except ClockError as error:
        raise CommandError(f"{explained(error)} (nothing was saved)") from error
    except StreamridgeError as error:
        if isinstance(error, NoDataError) and not ridge.n_rows:
            raise CommandError(f"there are no rows to fit: {omissions.in_short() or error.fault}") from error
        if not options.out or has_content(options.out):
            raise
        ridge.save(options.out)  # the pass may have taken hours, or have drained a pipe
        raise CommandError(
            f"{explained(error)} (the rows are saved; try again with `streamridge show {options.out}`)"
        ) from error
    if options.out:
        ridge.save(options.out)
    return result
