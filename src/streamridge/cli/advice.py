"""The library's messages advise Python arguments. Here they are given the options that do the same."""

import re

_OPTION = "alpha|borrow|errors|folds|precision|solver"
_IN_OPTIONS = {
    r"more folds, or with more values of fold=.* as text": "more --folds, or a --cluster that has more values",
    r"\bfold=(?![\w'])": "--cluster NAME",
    r"\bfeatures=(?![\w'])": "--features NAMES",
    r"name it with keys=": "name it with --key",
    r"\bno l1\b": "--l1 0",
    r"\b(create it|learn( the rows again)?) with (?=\w+=)": "fit the files again with ",
    r"(?<=try )(solver='\w+') or '(\w+)'": r"\1 or \2",
    rf"(?<= )({_OPTION})=('?)([\w.+-]*\w)\2": r"--\1 \3",
    r"call reset_clock with .* rows again": "mend it in the files and fit them again",
    r"call reset_clock on that model; if not, .*": "mend it in that state's files and fit them again",
    r"\. To simulate the future, .*": "",
    r"expected None or ": "expected ",
    r" \(for milliseconds, .*?\)": " (see --time-unit)",
    r"\btime_unit='(\w+)'": r"--time-unit \1",
    r"drop it from X and from categorical= .*": 'leave it out, give it as --key, or make it a term of kind "hashed".',
    r"\. Under on_invalid='skip' .*": "",
    r"\bupdate with more rows|call update first": "fit more rows",
    r"\b(Decay|Window)\(.*?\) counts rows": "their memory counts rows",
    r"give their memory a timedelta": "fit them with --time and a span of time",
}


def in_options(message: str) -> str:
    """
    >>> in_options("the equations are singular to float64 at alpha=0; try solver='qr' or a larger alpha")
    'the equations are singular to float64 at --alpha 0; try --solver qr or a larger alpha'
    """
    for python, options in _IN_OPTIONS.items():
        message = re.sub(python, options, message)
    return message


def notes_in_options(summary: str) -> str:
    """The notes are its sentences. The other lines have the user's own names, which may look like arguments."""
    return "\n".join(in_options(line) if line.endswith(".") else line for line in summary.split("\n"))
