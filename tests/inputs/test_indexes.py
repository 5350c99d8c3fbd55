"""pandas indexes that contradict the order of the rows."""

import numpy as np
import pandas as pd
import pytest

from oracles import assert_fit, batch_fit, make_rows
from streamridge import Decay, InputError, KeyedRidge, StreamingRidge

X, Y = make_rows(20, 2)
INDEXES = {
    "range": pd.RangeIndex(20),
    "mixed": pd.Index([*range(10), *"abcdefghij"]),
    "repeated": pd.Index(np.arange(20) // 2),
    "two levels": pd.MultiIndex.from_product([range(4), list("abcde")]),
}


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("argument", ["y", "weights", "time", "keys"])
def test_the_same_labels_in_another_order_are_refused(argument, index):
    keyed, frame = KeyedRidge(StreamingRidge(memory=Decay(pd.Timedelta(days=1)))), pd.DataFrame(X, INDEXES[index])
    given = {name: pd.Series(np.ones(20), frame.index) for name in ("y", "weights", "time", "keys")}
    with pytest.raises(InputError, match=f"indexes of X and {argument} hold the same labels in another order"):
        keyed.update(frame, **given | {argument: given[argument].iloc[::-1]})
    assert keyed.update(frame, **given).learned == keyed.n_rows == 20
    with pytest.raises(InputError, match="indexes of X and keys"):
        keyed.predict(frame, keys=given["keys"].iloc[::-1])


def test_series_are_compared_where_x_has_no_index():
    y = pd.Series(Y)
    with pytest.raises(InputError, match="indexes of y and weights"):
        StreamingRidge().update(X, y, weights=y.abs().sort_values())
    with pytest.raises(InputError, match=r"indexes of X\['a'\] and X\['b'\]"):
        StreamingRidge().update({"a": y, "b": y.sort_values()}, Y)


@pytest.mark.parametrize("index", [pd.RangeIndex(5, 25), pd.Index(range(20), dtype="Int64"), INDEXES["two levels"]])
def test_other_labels_and_other_types_of_the_same_are_paired_by_position(index):
    ridge = StreamingRidge()
    ridge.update(pd.DataFrame(X), pd.Series(Y, index))
    assert_fit(ridge.solve(), batch_fit(X, Y))
