"""The compiled reader calls Python for unusual values, which may raise, change the rows or let other threads in."""

import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest

from streamridge import InputError, StreamingRidge
from streamridge.terms import Category, Cross, Spline


class Meddling(Fraction):
    def __float__(self):
        self.action()
        return 1.0


def meddling(action):
    value = Meddling(1)
    value.action = action
    return value


def fitted(**options):
    ridge = StreamingRidge(**options)
    ridge.update([{"a": a, "b": a % 3} for a in range(9)], np.arange(9.0) ** 2)
    return ridge


@pytest.mark.parametrize("options", [{}, {"categorical": ["b"]}], ids=str)
def test_an_interrupt_in_a_converter_comes_through_and_changes_nothing(options):
    def interrupt():
        raise KeyboardInterrupt

    ridge = fitted(**options)
    before, rows = ridge.to_bytes(), [{"a": 1, "b": 1}, {"a": meddling(interrupt), "b": 1}]
    for call in (lambda: ridge.update(rows, [1, 2]), lambda: ridge.predict(rows)):
        with pytest.raises(KeyboardInterrupt):
            call()
    assert ridge.to_bytes() == before


def test_a_list_that_is_shortened_meanwhile_is_not_read_past_its_end():
    ridge, kept = fitted(), {"a": meddling(lambda: rows.__delitem__(slice(1, None))), "b": 1}
    rows = [kept, *({"a": 1.0, "b": 2.0} for _ in range(20))]
    with pytest.raises(InputError):
        ridge.update(rows, np.ones(21))
    assert ridge.n_rows == 9


class SlowName(str):
    __hash__ = str.__hash__

    def __eq__(self, other):
        sum(range(200))
        return str.__eq__(self, other)


def test_threads_that_share_a_model_with_terms_do_not_mix_their_rows():
    model = fitted(terms=[Spline("a", [0, 4, 8]), Cross(Category("b"), "a")]).solve()

    def predictions(a):
        return {model.predict_one({SlowName("a"): a, SlowName("b"): a % 3}) for _ in range(2000)}

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(3) as pool:
            found = list(pool.map(predictions, [1, 5, 6]))
    finally:
        sys.setswitchinterval(interval)
    assert found == [{model.predict_one({"a": a, "b": a % 3})} for a in (1, 5, 6)]
