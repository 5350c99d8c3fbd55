"""Tensors. Predictions lie where their rows do; by scikit-learn's rule, attributes only under `array_api_dispatch`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device
from sklearn import get_config

from streamridge.inputs.tensors import is_tensor, on_host


def as_numpy(given: Any) -> Any:
    """Anything but a tensor is left as it is."""
    if not is_tensor(given):
        return given
    values = on_host(given)
    return values.astype(np.float32) if values.dtype.name in ("float16", "bfloat16") else values


def stand_in(X: Any) -> Any:
    """For scikit-learn to check in place of a tensor, which can then be summed where it lies."""
    if not is_tensor(X) or not X.ndim:
        return X
    return np.broadcast_to(np.zeros((), as_numpy(X[:0, ...]).dtype), X.shape)


def empty_like_rows(X: Any) -> Any:
    """None unless the fitted attributes are to be tensors."""
    if not (is_tensor(X) and get_config()["array_api_dispatch"]):
        return None
    return array_namespace(X).empty(0, device=device(X))


def moved_beside(values: Any, tensor: Any, dtype: type[np.floating]) -> Any:
    """NumPy's numbers in the tensor's library and on its device. Anything else, such as text, is left as it is."""
    if not isinstance(values, np.ndarray | np.generic) or values.dtype.kind not in "biuf":
        return values
    values = np.array(values, dtype if values.dtype.kind == "f" else None)
    return array_namespace(tensor).asarray(values, device=device(tensor))


def predicted_beside(X: Any, coef: Any, predict: Callable[[Any], Any]) -> Any:
    """Give one of scikit-learn's methods the rows in a type that it can multiply by these coefficients."""
    if not is_tensor(X):
        return predict(X)
    if not is_tensor(coef):
        rows = as_numpy(X)
        return moved_beside(predict(rows), X, np.float32 if rows.dtype == np.float32 else np.float64)
    library = array_namespace(X)
    return predict(library.astype(X, coef.dtype, copy=False) if library is array_namespace(coef) else X)
