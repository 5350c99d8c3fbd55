"""`streamridge fit`"""

import argparse
import json
import sys

from streamridge import NoDataError, StreamridgeError
from streamridge.cli.errors import CommandError
from streamridge.cli.files import for_each_file
from streamridge.cli.learning import Learner
from streamridge.cli.memos import restore_options
from streamridge.cli.omissions import Omissions, counted
from streamridge.cli.results import Result, check_tuning_options, solve
from streamridge.cli.states import check_output, check_state_output, has_content, open_stream


def run(options: argparse.Namespace) -> None:
    check_tuning_options(options, [*options.files, *filter(None, [options.out])])
    resuming = options.resume and has_content(options.out)
    if options.out:
        check_output(options.out, options.files)
        if not resuming:
            check_state_output(options.out)

    omissions = Omissions(options.strict)
    resumed = open_stream(options.out) if resuming else None
    if resumed is not None:
        restore_options(resumed, options)
    learner = Learner(options, omissions, resumed)
    for_each_file(options, omissions, learner.learn)
    result = _solve_and_save(learner, omissions, options)

    if options.json:
        account = {"state": options.out, "learned": learner.learned, "replayed": learner.replayed}
        print(json.dumps(result.as_json() | account | omissions.as_json()))
        return
    print(result, flush=True)
    print(file=sys.stderr)
    omissions.print(f"Left out {counted(omissions.rows, 'row')}:" if omissions.rows else "Rows that lack a target:")
    replayed = f", and skipped {learner.replayed:,} that the state already had" if learner.replayed else ""
    saved = f"{'Updated' if resuming else 'Saved'} {options.out}." if options.out else "Give --out STATE to save them."
    print(f"Learned {counted(learner.learned, 'row')}{replayed}. {saved}", file=sys.stderr)


def _solve_and_save(learner: Learner, omissions: Omissions, options: argparse.Namespace) -> Result:
    """Solving comes first, so that a failure leaves an existing state as it was."""
    ridge = learner.finish()
    try:
        result = solve(ridge, options)
    except NoDataError as error:
        reasons = "; ".join(map(str, omissions.commonest_reasons()[:3])) or "; ".join(omissions.notes) or error
        raise CommandError(f"there are no rows to fit: {reasons}") from error
    except StreamridgeError as error:
        if not options.out or has_content(options.out):
            raise
        ridge.save(options.out)  # the pass may have taken hours, or have drained a pipe
        raise CommandError(f"{error} (the rows are saved; try again with `streamridge show {options.out}`)") from error
    if options.out:
        ridge.save(options.out)
    return result
