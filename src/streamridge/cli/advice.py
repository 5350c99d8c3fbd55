"""The library's remedies name Python's arguments. These are the same remedies in the command's options."""

from streamridge import Remedy, StreamridgeError

_IN_OPTIONS = {
    Remedy.FIRST_ROWS: "fit some files first",
    Remedy.MORE_ROWS: "fit more rows",
    Remedy.MORE_FOLDS: "fit with more --folds, or a --cluster that has more values; or give --errors classical",
    Remedy.VARIED_FOLDS: "fit more rows, of each key if there are keys, or give a --cluster that has more values",
    Remedy.MORE_KEYS: "fit more keys, or give --errors classical",
    Remedy.NESTED_CLUSTERS: "fit without --cluster to cluster by key, or name the key in --categorical, not in --key",
    Remedy.QR: "try --solver qr",
    Remedy.QR_OR_PENALTY: "try --solver qr or a larger --alpha",
    Remedy.DIRECT_SOLVER: "try --solver cholesky or qr, or a larger --alpha",
    Remedy.PENALTY: "raise --alpha",
    Remedy.MORE_DIGITS: "raise --alpha, or fit again with --precision extended or the least --alpha you will use",
    Remedy.NO_IDS: 'if it is an ID, leave it out, give it as --key, or make it a term of kind "hashed"',
    Remedy.KEY_COLUMN: "name it with --key",
    Remedy.TIMED_MEMORY: "to merge states that forget, fit them with --time and a span of time",
    Remedy.TRUE_CLOCK: (
        "if that time is wrong, mend it in the files and fit them again; "
        "if it is right, the fit needs more rows, or a longer memory"
    ),
    Remedy.SAME_CLOCK: "if that time is wrong, mend it in that state's files and fit them again",
}


def explained(error: StreamridgeError) -> str:
    """
    >>> explained(StreamridgeError("the equations are singular", remedy=Remedy.QR))
    'the equations are singular; try --solver qr'
    """
    return f"{error.fault}; {_IN_OPTIONS.get(error.remedy, error.remedy)}" if error.remedy else error.fault
