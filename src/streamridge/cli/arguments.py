"""The command's options and their help."""

import argparse
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, NoReturn

from streamridge.cli import values
from streamridge.cli.reading.conventions import LineRange

_STATE = "a saved stream, a fitted model or the directory of a Kafka runner"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"streamridge: error: {message} (see {self.prog} --help)\n")


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _build_parser()
    options = parser.parse_args(argv)
    parser.prog += f" {options.command}"  # whose help an error points to
    windows = [size for size in getattr(options, "windows", []) if size is not None]
    if "step" in options and set(map(type, windows or [None])) != {type(options.step)}:
        parser.error("--window and --step go together, both in rows or both in time, as in --window 30d --step 1d")
    if "resume" in options and options.resume and not options.out:
        parser.error("--resume continues the state at --out; give --out STATE")
    if "tune" in options and options.alphas and not (options.tune or options.plot):
        parser.error("--alphas lists candidates for --tune or --plot; add one of those, or use --alpha")
    if "tune" in options and options.l1s and (options.l1 or not (options.tune or options.plot)):
        parser.error("--l1s lists candidates for --tune or --plot; give it with one of those, and without --l1")
    if "after" in options and options.after and not options.offset:
        parser.error("--after is a value of the --offset column; give --offset COLUMN")
    if "terms" in options and options.terms and (options.features or options.exclude or options.categorical):
        parser.error("--terms declares all the features; drop --features, --exclude and --categorical")
    if "borrow" in options and options.borrow and not (options.key or options.resume):
        parser.error("--borrow lets each key borrow rows from the others; give --key NAMES")
    if "cluster" in options and options.cluster and options.key and not (options.folds or options.resume):
        parser.error("each key takes memory for every fold; give --folds K, or drop --cluster to cluster by the keys")
    if "predictions" in options and (options.keep or options.coef or options.statistics) and not options.predictions:
        parser.error("--keep, --coef and --statistics add columns to the predictions; give --predictions FILE")
    if "sql" in options and (options.json if options.sql else options.target):
        parser.error("export writes either JSON, with all the targets, or --sql for one --target")
    return options


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="streamridge", description="Exact ridge regression on files of any size, in one pass.")
    parser.add_argument("--version", action="version", version=f"streamridge {version('streamridge')}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
        subparser.add_argument("--json", action="store_true", help="print the result as JSON")
        return subparser

    fit = command("fit", "learn from files, and print the model")
    fit.add_argument("--out", metavar="STATE", help="save what was learned here")
    existing = fit.add_mutually_exclusive_group()
    existing.add_argument("--resume", action="store_true", help="add to the state at --out, skipping rows that it has")
    _add_overwrite(existing)
    fit.add_argument("--as-new", action="store_true", help="learn a file that has a known name and other content")
    fit.add_argument("--offset", metavar="COLUMN", help="a rising ID or time, by which each row counts once")
    fit.add_argument("--after", metavar="VALUE", help="the greatest offset among rows learned without --offset")
    fit.add_argument(
        "--last-line", choices=["use", "wait"], help="if it has no line end: the file is finished, or may be growing"
    )
    _add_columns(fit).add_argument("--cluster", metavar="NAME", help="rows that share its value are not independent")
    _add_memory(_add_model(fit))
    _add_solving(fit, tuning=True)
    _add_files(fit)
    fit.set_defaults(delay=0)

    _add_backtest(command("backtest", "replay the files, predicting each row from the rows before it"))

    predict = command("predict", "write one prediction for each row of the files")
    predict.add_argument("state", metavar="STATE", help=_STATE)
    predict.add_argument("--out", metavar="FILE", help="write here instead of standard output")
    _add_names(predict, "--keep", "columns to copy beside the predictions, such as an ID")
    predict.add_argument("--interval", type=float, metavar="LEVEL", help="add prediction bounds, such as for 0.95")

    score = command("score", "measure the errors of a state's predictions on files that have the targets")
    score.add_argument("state", metavar="STATE", help=_STATE)
    score.add_argument("--weights", metavar="NAME", help="the column of row weights (default: as in fitting)")

    for predicting in (predict, score):
        _add_names(predicting, "--key", "the columns that choose each row's model (default: as in fitting)")
        _add_solving(predicting, tuning=False)
        _add_files(predicting)

    export = command("export", "write the model as JSON or SQL, to predict without streamridge")
    export.add_argument("state", metavar="STATE", help=_STATE)
    export.add_argument("--sql", metavar="DIALECT", help="one SQL expression, such as for duckdb or sqlite")
    export.add_argument("--table", metavar="FILE", help="for a keyed model's SQL: write its coefficients as Parquet")
    _add_names(export, "--key", "for a keyed model's SQL: the columns that hold the key (default: as in fitting)")
    export.add_argument("--target", metavar="NAME", help="the one that the SQL predicts, if there are several")
    export.add_argument("--out", metavar="FILE", help="write here instead of standard output")
    _add_solving(export, tuning=False)

    merge = command("merge", "join states that learned different rows")
    merge.add_argument("states", metavar="STATE", nargs="+", help="states of the same columns")
    merge.add_argument("--out", metavar="STATE", required=True, help="save the result here")
    _add_overwrite(merge)
    merge.add_argument("--as-new", action="store_true", help="files that are named or start alike share no rows")

    show = command("show", "print the model in a state")
    show.add_argument("state", metavar="STATE", help=f"{_STATE}; it is not changed")
    _add_solving(show, tuning=True)

    for solving_again in (predict, score, export, show):
        _add_names(solving_again, "--features", "the fit on only these of the state's columns", dest="only")

    command("solvers", "list the installed solvers")
    return parser


def _add_backtest(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="STATE", help="save the best candidate here, with all the rows learned")
    _add_overwrite(parser)
    parser.add_argument("--plot", metavar="FILE", help="draw errors and coefficients over time (.png, .svg, .pdf)")
    parser.add_argument("--predictions", metavar="FILE", help="write each row's prediction here, as CSV")
    _add_names(parser, "--keep", "columns to copy beside the predictions, such as an ID")
    parser.add_argument("--coef", action="store_true", help="also write the coefficients that predicted each row")
    parser.add_argument("--statistics", action="store_true", help="also write each fit's R^2, SDs and standard errors")
    _add_columns(parser)

    group = _add_model(parser)
    group.add_argument(
        "--delay", type=values.span_or_zero, default=0, metavar="SPAN", help="how late a target is known"
    )
    group.add_argument(
        "--min-rows", type=values.row_count, metavar="N", help="predict and score only from N rows or more"
    )
    group.add_argument("--solver", metavar="NAME", help="auto, or one that `streamridge solvers` lists")

    group = parser.add_argument_group("candidates", "SPANS is a list with commas, in which none forgets nothing.")
    _add_spans(group, group, type=values.spans, action="extend", metavar="SPANS")
    choice = group.add_mutually_exclusive_group()
    choice.add_argument("--alpha", type=values.penalties, help="the penalty, or one per target (default: 1)")
    choice.add_argument("--alphas", type=values.penalties, help="penalties to compare, with commas")
    _add_files(parser)
    only_in_fit = ["offset", "after", "last_line", "folds", "cluster", "errors"]
    parser.set_defaults(resume=False, as_new=False, **dict.fromkeys(only_in_fit))


def _add_columns(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("columns", "NAMES is a list with commas, and each such option can be repeated.")
    _add_names(group, "--target", "the columns to predict")
    _add_names(group, "--features", "the columns to learn from (default: every other column of numbers)")
    _add_names(group, "--exclude", "columns not to learn from")
    _add_names(group, "--categorical", "columns to one-hot encode")
    group.add_argument("--weights", metavar="NAME", help="the column of row weights")
    group.add_argument("--time", metavar="NAME", help="the column of times, for a SPAN of time")
    _add_names(group, "--key", "fit a model for each value of these columns")
    group.add_argument("--terms", metavar="FILE", help="a TOML file that declares the features, such as splines")
    return group


def _add_model(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("model", "SPAN is a number of rows (5000) or a time (90s, 15min, 12h, 7d, 4w).")
    toggle = argparse.BooleanOptionalAction
    group.add_argument("--intercept", action=toggle, dest="fit_intercept", help="fit an intercept (default: yes)")
    group.add_argument("--standardize", action=toggle, help="penalise features in units of their SD (default: no)")
    group.add_argument("--robust", action=toggle, help="weigh down rows that the fit misses widely (default: no)")
    group.add_argument(
        "--precision", choices=["auto", "single", "double", "extended"], help="of the sums (default: auto)"
    )
    group.add_argument(
        "--max-skew",
        type=values.duration,
        metavar="SPAN",
        help="how far in the future a time may lie (default: up to 1d)",
    )
    group.add_argument(
        "--borrow", type=values.row_count, metavar="N", help="each key also counts N rows' worth of all the keys"
    )
    return group


def _add_memory(group: argparse._ArgumentGroup) -> None:
    group.add_argument("--folds", type=int, metavar="K", help="keep K folds, for cross-validation and clustered errors")
    forgetting = group.add_mutually_exclusive_group()
    _add_spans(group, forgetting, type=values.span, nargs=1, metavar="SPAN")


def _add_spans(group: argparse._ActionsContainer, memories: argparse._ActionsContainer, **spans: Any) -> None:
    memories.add_argument("--half-life", dest="half_lives", default=[], help="halve a row's weight every SPAN", **spans)
    memories.add_argument("--window", dest="windows", default=[], help="remember at most the last SPAN", **spans)
    group.add_argument("--step", type=values.span, metavar="SPAN", help="how much leaves a window at once")


def _add_solving(parser: argparse.ArgumentParser, *, tuning: bool) -> None:
    group = parser.add_argument_group("solving")
    group.add_argument("--solver", metavar="NAME", help="auto, or one that `streamridge solvers` lists")
    choice = group.add_mutually_exclusive_group()
    choice.add_argument(
        "--alpha", type=values.penalties, help="the penalty, or one per target with commas (default: 1 or as saved)"
    )
    group.add_argument("--l1", type=values.penalties, help="a lasso penalty, beside alpha (default: 0 or as saved)")
    group.add_argument(
        "--shared", action=argparse.BooleanOptionalAction, help="one set of slopes, with an intercept for each key"
    )
    if tuning:
        group.add_argument(
            "--errors", choices=["classical", "cluster"], help="cluster: assume only that folds or keys are independent"
        )
        group.add_argument("--statistics", action="store_true", help="give each key's standard errors, R^2 and SD")
        choice.add_argument("--tune", action="store_true", help="choose alpha by its estimated prediction error")
        group.add_argument(
            "--alphas", type=values.penalties, help="the candidates, with commas (default: a grid for the data)"
        )
        group.add_argument("--l1s", type=values.l1_candidates, help="also choose l1: among these, or auto for a path")
        group.add_argument(
            "--plot", metavar="FILE", help="draw error and coefficients against alpha (.png, .svg, .pdf)"
        )


def _add_files(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(vectors_as_text=False)
    parser.add_argument(
        "files",
        metavar="FILE",
        nargs="+",
        help="CSV, JSON, Parquet or a workbook, compressed or not; a folder; - for stdin",
    )
    group = parser.add_argument_group("reading", "The format, separator, header and decimal mark are detected.")
    group.add_argument(
        "--missing", type=str.strip, action="append", default=[], metavar="MARKER", help="a cell that means no value"
    )
    group.add_argument("--strict", action="store_true", help="stop at an unusable row instead of leaving it out")
    group.add_argument("--decimal", type=values.decimal_mark, metavar="{point,comma}", help="the decimal mark in CSV")
    group.add_argument("--separator", type=values.separator, metavar="CHAR", help="one character, or tab or space")
    group.add_argument("--header", type=int, metavar="LINE", help="the line that names the columns, or 0 for none")
    group.add_argument(
        "--row-names", action=argparse.BooleanOptionalAction, help="whether rows start with a cell that has no name"
    )
    group.add_argument(
        "--lines",
        type=values.line_range,
        default=LineRange(),
        metavar="FIRST-LAST",
        help="read only these, such as 1-120 or 124-",
    )
    group.add_argument("--join-tables", action="store_true", help="read on past a new title and header")
    group.add_argument(
        "--totals",
        choices=["drop", "keep"],
        help="rows labelled Total (default: drop if they add up); keep also uses a last row of sums or means",
    )
    group.add_argument("--sheet", metavar="NAME", help="the sheet of a workbook, file in a zip or array in JSON")
    group.add_argument(
        "--time-format",
        type=values.time_format,
        metavar="FORMAT",
        help="such as %%d/%%m/%%Y (default: any spelling that has only one reading)",
    )
    group.add_argument(
        "--time-unit",
        choices=["s", "ms", "us", "ns", "excel"],
        help="of times that are numbers: since 1970, or a spreadsheet's days (default: s)",
    )
    group.add_argument("--encoding", type=values.encoding, help="of text files (default: UTF-8 or UTF-16)")


def _add_overwrite(group: argparse._ActionsContainer) -> None:
    group.add_argument("--overwrite", action="store_true", help="replace a state at --out, whose rows are lost")


def _add_names(group: argparse._ActionsContainer, flag: str, purpose: str, dest: str | None = None) -> None:
    group.add_argument(flag, dest=dest, action="append", default=[], metavar="NAMES", help=purpose)
