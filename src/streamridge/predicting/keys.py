"""Predicting each row by its key's plan."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from streamridge.errors import StreamridgeError, blamed
from streamridge.inputs.encoding import label_faults
from streamridge.inputs.forms import read_features
from streamridge.inputs.indexes import check_row_order
from streamridge.inputs.keys import key_numbers, read_keys, refuse_column_name
from streamridge.inputs.labels import Label, is_column
from streamridge.inputs.rows import plain_length
from streamridge.inputs.schema import Schema
from streamridge.inputs.screening import refusals
from streamridge.inputs.vectors import shown
from streamridge.kernels.columns import Floats, Integers
from streamridge.predicting.predictor import Predictor


class KeyedRows(NamedTuple):
    """The arguments of a keyed `predict`, with a key for each row."""

    X: Any
    keys: Any
    numbers: Integers
    """Of each row's plan."""
    is_keyless: np.ndarray | None
    """Whether what each row has is no key at all, or None if all have one."""

    @classmethod
    def read(
        cls, X: Any, keys: Any, schema: Schema | None, known: Mapping[Label, int], unknown: int, tolerant: bool
    ) -> "KeyedRows":
        if not (plain_length(X) and is_column(keys) and len(keys) == len(X)):
            table = read_features(X)
            refuse_column_name(table, "keys", keys)
            check_row_order({"X": X, "keys": keys})
            X, keys = table, read_keys(keys, table.length, schema.key_columns if schema else ())
        numbers = np.asarray(key_numbers(known, keys, False, unknown), np.int64)
        if numbers.min(initial=0) >= 0:
            return cls(X, keys, numbers, None)
        refusals(label_faults(numbers, keys, "the key"), 0, tolerant)
        return cls(X, keys, np.where(numbers < 0, unknown, numbers), numbers < 0)

    def predicted(
        self,
        predictor: Predictor,
        lacks_fit: np.ndarray | None,
        why: Callable[[int], StreamridgeError],
        tolerant: bool,
    ) -> Floats:
        """(rows, targets). `why` says why the plan of some number is no fit."""
        if lacks_fit is not None and not tolerant and lacks_fit.any():
            row = int(lacks_fit.argmax())
            raise for_key(why(self.numbers.item(row)), self.keys[row], f"row {row}: ")
        out = predictor.by_target(self.X, self.numbers, tolerant)
        for is_unpredicted in (lacks_fit, self.is_keyless):
            if is_unpredicted is not None:
                out[is_unpredicted] = np.nan
        return out


def for_key(error: StreamridgeError, key: object, where: str = "") -> StreamridgeError:
    fault = f"{where}{blamed(error, f'key {shown(key)}')} (under on_invalid='skip' it gives NaN instead)"
    return type(error)(fault, remedy=error.remedy)
