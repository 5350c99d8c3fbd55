"""Which fit is asked of a state: its kind of errors, its l1, its columns, and whether keys share their slopes."""

import argparse
from dataclasses import dataclass
from typing import Any, Literal, Self

from streamridge import KeyedRidge
from streamridge.cli import values
from streamridge.cli.errors import CommandError
from streamridge.cli.memos import recall, replace_memos
from streamridge.cli.reading.table import matching_names
from streamridge.distributed.partitioned import Stream

_MEMO = "question"


@dataclass(frozen=True)
class FitQuestion:
    errors: Literal["classical", "cluster"]
    l1: list[float]
    shared: bool
    features: list[str]
    statistics: bool  # of each key's fit. Any other fit has them unasked

    @classmethod
    def of(cls, ridge: Stream, options: argparse.Namespace) -> Self:
        """What the options ask, or else what `fit` last asked. One that has no answer is refused."""
        saved: dict[str, Any] = next(iter(recall(ridge, _MEMO)), {})
        l1 = options.l1 or saved.get("l1", [0.0])
        shared = saved.get("shared", False) if options.shared is None else options.shared
        usual_errors = saved.get("errors", "cluster" if getattr(options, "cluster", None) else "classical")
        tunes_l1 = bool(getattr(options, "l1s", None))
        shows_errors = "errors" in options and not (any(l1) or tunes_l1) and shared == isinstance(ridge, KeyedRidge)
        errors: Any = getattr(options, "errors", None) or (usual_errors if shows_errors else "classical")
        statistics = getattr(options, "statistics", False) or getattr(options, "interval", None) is not None
        question = cls(errors, l1, shared, _features(ridge, getattr(options, "only", [])), statistics)
        tunes = bool(getattr(options, "tune", None) or getattr(options, "plot", None))
        question._check(ridge, tunes=tunes, tunes_l1=tunes_l1)
        return question

    def _check(self, ridge: Stream, *, tunes: bool, tunes_l1: bool) -> None:
        is_keyed, is_clustered = isinstance(ridge, KeyedRidge), self.errors == "cluster"
        has_l1 = any(self.l1) or tunes_l1
        if self.shared and not is_keyed:
            raise CommandError("--shared fits an intercept for each key; fit the files with --key NAMES")
        if is_keyed and (has_l1 or self.features):
            raise CommandError("--l1 and a fit on fewer --features need a state without --key")
        if is_clustered and is_keyed and not self.shared:
            raise CommandError(
                "each key's own fit has classical errors only, not clustered ones; give --errors classical, "
                "or add --shared to cluster the errors of slopes that all the keys share"
            )
        if is_clustered and not is_keyed and not ridge.options.folds:
            raise CommandError("the state keeps no clusters; fit the files with --cluster NAME or --errors cluster")
        if is_clustered and has_l1:
            raise CommandError("a fit with --l1 has no standard errors; give --l1 0, and the --features that it keeps")
        if tunes and isinstance(ridge, KeyedRidge) and ridge.borrow and not ridge.options.folds:
            raise CommandError("keys that borrow are tuned on folds; fit the files with --folds 5, or use `backtest`")
        if tunes_l1 and not ridge.options.folds:
            raise CommandError("l1 is tuned on folds; fit the files with --folds 5")
        if tunes and has_l1 and not tunes_l1:
            raise CommandError("--tune and --plot try l1 only among --l1s; give that, or --l1 0, or give --alpha")
        if tunes and (self.shared or self.features):
            raise CommandError("--tune and --plot are for the fit on all the features, with --no-shared; give --alpha")

    def save_in(self, ridge: Stream) -> None:
        replace_memos(ridge, _MEMO, {"last": {"errors": self.errors, "l1": self.l1, "shared": self.shared}})


def _features(ridge: Stream, lists: list[str]) -> list[str]:
    """Like `named_columns`, among the columns and features of a state."""
    known = list(dict.fromkeys([*ridge.columns, *ridge.features]))
    names = values.names(lists, known.__contains__)
    return [alike[0] if len(alike := matching_names(name, known)) == 1 else name for name in names]
