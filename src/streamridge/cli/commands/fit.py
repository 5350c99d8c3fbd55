"""`streamridge fit`"""

import argparse
import json
import sys

from streamridge import ClockError, NoDataError, StreamridgeError
from streamridge.cli.advice import explained
from streamridge.cli.errors import CommandError
from streamridge.cli.files import Files
from streamridge.cli.fixed_options import is_by_age
from streamridge.cli.learning import FileLearner
from streamridge.cli.memos import restore_options
from streamridge.cli.omissions import Omissions, counted
from streamridge.cli.questions import FitQuestion
from streamridge.cli.results import Result
from streamridge.cli.resuming.migration import hash_stamped_files
from streamridge.cli.solving import check_plot_format, solve
from streamridge.cli.states import check_outputs, has_content, open_stream, writing_state

_KEYS_SHOWN = 20


def run(options: argparse.Namespace) -> None:
    check_outputs([options.plot], [*options.files, options.terms], state=options.out)
    check_plot_format(options.plot)
    omissions = Omissions(options.strict)
    may_replace = options.resume or options.overwrite
    with writing_state(options.out, may_replace=may_replace, or_else="give --resume to add to it, or ") as save:
        resuming = options.resume and has_content(options.out)
        resumed = open_stream(options.out) if resuming else None
        if resumed is not None:
            restore_options(resumed, options)
            hash_stamped_files(resumed, options)
        files = Files(options, omissions)
        learner = FileLearner(options, omissions, resumed)
        if options.time and not is_by_age(learner.ridge.options.memory):
            raise CommandError("--time is for forgetting by age; also give a --half-life or --window such as 7d")
        question = FitQuestion.of(learner.ridge, options)
        ridge = learner.learn(files)
        question.save_in(ridge)
        try:
            result = solve(ridge, question, options)  # first, so that a failure leaves an existing state as it was
        except ClockError as error:
            raise CommandError(f"{explained(error)} (nothing was saved)") from error
        except StreamridgeError as error:
            if isinstance(error, NoDataError) and not ridge.n_rows:
                raise CommandError(f"there are no rows to fit: {omissions.in_short() or error.fault}") from error
            if not options.out or has_content(options.out):
                raise
            save(ridge)  # the pass may have taken hours, or have drained a pipe
            saved = f"the rows are saved; try again with `streamridge show {options.out}`"
            raise CommandError(f"{explained(error)} ({saved})") from error
        save(ridge)
    _report(result, learner, omissions, options, resuming=resuming)


def _report(
    result: Result, learner: FileLearner, omissions: Omissions, options: argparse.Namespace, *, resuming: bool
) -> None:
    if options.json:
        print(json.dumps(result.as_json() | {"state": options.out} | learner.counts() | omissions.as_json()))
        return
    print(result.as_text(_KEYS_SHOWN if options.out else None), flush=True)
    print(file=sys.stderr)
    omissions.print()
    expired = f" ({learner.expired:,} already too old to matter)" if learner.expired else ""
    replayed = f", and skipped {learner.replayed:,} that the state already had" if learner.replayed else ""
    saved = f"{'Updated' if resuming else 'Saved'} {options.out}." if options.out else "Give --out STATE to save them."
    print(f"Learned {counted(learner.learned, 'row')}{expired}{replayed}. {saved}", file=sys.stderr)
