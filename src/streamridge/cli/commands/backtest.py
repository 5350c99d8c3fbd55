"""`streamridge backtest`"""

import argparse
import json
import math
import sys
from contextlib import nullcontext
from typing import Any

from streamridge import Backtest
from streamridge.cli.backtesting import Backtester
from streamridge.cli.files import Files
from streamridge.cli.fixed_options import memory_options
from streamridge.cli.omissions import Omissions, counted
from streamridge.cli.results import aligned, plain
from streamridge.cli.solving import check_plot_format, save_plot
from streamridge.cli.states import check_outputs, text_output, writing_state
from streamridge.cli.writing import RowWriter


def run(options: argparse.Namespace) -> None:
    omissions = Omissions(options.strict)
    files = Files(options, omissions)
    check_outputs([options.predictions, options.plot], [*options.files, options.terms], state=options.out)
    check_plot_format(options.plot)
    with writing_state(options.out, may_replace=options.overwrite) as save:
        with text_output(options.predictions) if options.predictions else nullcontext() as output:
            backtester = Backtester(options, omissions, RowWriter(output, options.keep) if output else None)
            best = backtester.learn(files)
        test = backtester.test
        if options.plot:
            save_plot(test.plot(), options.plot)
        save(best)

    candidates = _candidates(test)
    winner = candidates[int(test.errors.argmin())]
    if options.json:
        counts = {name: getattr(backtester, name) for name in ("learned", "scored", "replayed", "downweighted")}
        result = {"candidates": candidates, "best": winner, "state": options.out}
        print(json.dumps(plain(result) | counts | omissions.as_json()))
        return
    print(_as_text(candidates, winner), flush=True)
    print(file=sys.stderr)
    omissions.print()
    repeats = f", and skipped {backtester.replayed:,} that came twice" if backtester.replayed else ""
    saved = f" Saved {options.out}." if options.out else ""
    print(f"Scored {backtester.scored:,} of {counted(backtester.learned, 'row')}{repeats}.{saved}", file=sys.stderr)


def _candidates(test: Backtest[Any]) -> list[dict[str, Any]]:
    return [
        memory_options(memory) | {"alpha": alpha, "rmse": math.sqrt(error)}
        for memory, errors in zip(test.memories, test.errors, strict=True)
        for alpha, error in zip(test.alphas, errors, strict=True)
    ]


def _as_text(candidates: list[dict[str, Any]], winner: dict[str, Any]) -> str:
    def row(candidate: dict[str, Any]) -> list[Any]:
        spans = [
            f"{name.replace('_', '-')} {candidate[name]}"
            for name in ("half_life", "window", "step")
            if name in candidate
        ]
        alpha = candidate["alpha"]
        alphas = ",".join(f"{each:g}" for each in alpha) if isinstance(alpha, tuple) else alpha
        is_best = candidate is winner and len(candidates) > 1
        return [", ".join(spans) or "all rows", alphas, candidate["rmse"], "best" * is_best]

    return aligned(["memory", "alpha", "RMSE", ""], list(map(row, candidates)))
