"""Merging is commutative and associative, has an identity, and equals learning the rows in one place."""

import copy

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from oracles import assert_fit, batch_fit, make_rows
from streamridge import StreamingRidge

seeded = settings(max_examples=25, deadline=None, derandomize=True, database=None)


@st.composite
def three_streams(draw):
    """Three models of possibly no rows, far apart, and the batch fit of them all."""
    sizes = [draw(st.sampled_from([0, 1, 2, 40, 9000])) for _ in range(2)] + [draw(st.integers(12, 3000))]
    p, seed = draw(st.integers(1, 9)), draw(st.integers(0, 2**16))
    X, Y = make_rows(sum(sizes), p, k=2, seed=seed, offset=draw(st.sampled_from([0, 1e4])))
    X += np.repeat([0, 5, -20], sizes)[:, None]
    weights = np.random.default_rng(seed).uniform(0.1, 5, len(X))
    streams = []
    for rows in np.split(np.arange(len(X)), np.cumsum(sizes)[:-1]):
        streams.append(StreamingRidge(precision=draw(st.sampled_from(["auto", "double", "extended"]))))
        streams[-1].update(X[rows], Y[rows], weights=weights[rows])
    return streams, batch_fit(X, Y, weights=weights)


def merged(*streams):
    result = copy.deepcopy(streams[0])
    for stream in streams[1:]:
        result.merge(stream)
    return result


@seeded
@given(three_streams())
def test_any_order_and_grouping_gives_the_batch_fit(case):
    (a, b, c), expected = case
    for result in (merged(a, b, c), merged(c, b, a), merged(a, merged(b, c)), merged(merged(c, a), b)):
        assert result.n_rows == a.n_rows + b.n_rows + c.n_rows
        assert_fit(result.solve(), expected, 1e-8)


@seeded
@given(three_streams())
def test_a_blank_model_is_the_identity(case):
    stream = case[0][2]
    for result in (merged(stream, stream.blank()), merged(stream.blank(), stream)):
        np.testing.assert_array_equal(result.solve().coef, stream.solve().coef)


@seeded
@given(three_streams())
def test_the_other_model_is_unchanged_and_independent(case):
    a, _, c = case[0]
    before = c.to_bytes()
    a.merge(c).update(np.ones((3000, len(c.columns))), np.ones((3000, 2)))
    assert c.to_bytes() == before
