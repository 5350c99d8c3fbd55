"""A Python or NumPy whose structs differ is refused, where kernels would misread it."""

import pytest

from streamridge import StreamridgeError
from streamridge.kernels import abi


@pytest.mark.parametrize(
    ("offset", "part"),
    [
        ("_TYPE", "an object's type"),
        ("_BODY", "a float's value"),
        ("_TUPLE_ITEMS", "a tuple's items"),
        ("_LIST_ITEMS", "a list's length"),
        ("_DATA", "an array's data"),
        ("_DIMENSIONS", "an array's dimensions"),
        ("_DTYPE", "an array's dtype"),
        ("_STRIDES", "an array's strides"),
        ("_TYPE_NUMBER", "a dtype's number"),
    ],
)
def test_a_field_that_has_moved_is_named(monkeypatch, offset, part):
    abi.check()
    monkeypatch.setattr(abi, offset, getattr(abi, offset) - 8)
    with pytest.raises(StreamridgeError, match=f"with NumPy .* does not keep {part} where it expects"):
        abi.check()
