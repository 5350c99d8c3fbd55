"""Tensors. Predictions lie where their rows do; by scikit-learn's rule, attributes only under `array_api_dispatch`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import get_config

from streamridge.inputs.tensors import beside, is_tensor, namespace_of, on_host


def _is_foreign(given: Any) -> bool:
    """Whether this is a tensor, or an array of the bfloat16 that JAX adds to NumPy."""
    return given.dtype.type.__name__ == "bfloat16" if isinstance(given, np.ndarray) else is_tensor(given)


def as_numpy(given: Any) -> Any:
    """What scikit-learn can read is left as it is."""
    if not _is_foreign(given):
        return given
    values = on_host(given)
    return values.astype(np.float32) if values.dtype.name in ("float16", "bfloat16") else values


def stand_in(X: Any) -> Any:
    """For scikit-learn to check in place of a tensor, which can then be summed where it lies."""
    if not _is_foreign(X) or not X.ndim:
        return X
    return np.broadcast_to(np.zeros((), as_numpy(X[:0, ...]).dtype), X.shape)


def empty_like_rows(X: Any) -> Any:
    """None unless the fitted attributes are to be tensors."""
    if not (is_tensor(X) and get_config()["array_api_dispatch"]):
        return None
    return beside(X, np.empty(0))


def moved_beside(values: Any, tensor: Any, dtype: type[np.floating] | None = None) -> Any:
    """NumPy's numbers in the tensor's library and on its device. Anything else, such as text, is left as it is."""
    if not isinstance(values, np.ndarray | np.generic) or values.dtype.kind not in "biuf":
        return values
    return beside(tensor, np.array(values, dtype if values.dtype.kind == "f" else None))


def predicted_beside(X: Any, coef: Any, predict: Callable[[Any], Any]) -> Any:
    """Give one of scikit-learn's methods the rows in a type that it can multiply by these coefficients."""
    if not is_tensor(X):
        return predict(as_numpy(X))
    if not is_tensor(coef):
        return moved_beside(predict(as_numpy(X)), X)
    library = namespace_of(X)
    return predict(library.astype(X, coef.dtype, copy=False) if library is namespace_of(coef) else X)
