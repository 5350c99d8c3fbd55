"""Arrays of PyTorch, JAX, CuPy and any other library of the array API. None is imported unless its array comes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamridge.errors import InputError
from streamridge.inputs.series import is_kind, library_of


def is_tensor(given: object) -> bool:
    """Whether this is an array that may lie on another device."""
    return hasattr(type(given), "__dlpack__") and not isinstance(given, np.ndarray) and library_of(given) is None


def is_on_device(tensor: Any) -> bool:
    """Whether it lies outside the host's memory. The array API leaves devices opaque, but every library names them."""
    return "cpu" not in str(getattr(tensor, "device", "cpu")).lower()


def on_host(tensor: Any) -> NDArray[Any]:
    """The one way from a tensor to NumPy. One in the host's memory is not copied, unless NumPy lacks its dtype."""
    try:
        if is_kind(type(tensor), "torch", "Tensor"):
            is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
            return (tensor.detach().float() if is_narrow else tensor).numpy(force=True)  # type: ignore[no-any-return]
        try:
            return np.asarray(tensor)
        except (TypeError, RuntimeError):  # CuPy, for one, leaves its device only when it is told to
            return np.from_dlpack(tensor, device="cpu")
    except (TypeError, RuntimeError, BufferError) as error:
        raise InputError(
            f"a {type(tensor).__name__} cannot be copied to the host ({error}); expected a dense array of real numbers"
        ) from error


def namespace_of(tensor: Any) -> Any:
    """Its library's functions under the array API, or None if it has none."""
    from array_api_compat import array_namespace, is_array_api_obj

    return array_namespace(tensor) if is_array_api_obj(tensor) else None


def has_float64(tensor: Any) -> bool:
    """Whether its device has, which Apple's GPUs and JAX by default do not."""
    return "float64" in namespace_of(tensor).__array_namespace_info__().dtypes(device=tensor.device)


def beside(rows: Any, values: NDArray[Any]) -> Any:
    """Values for some rows: in their library and on their device if they are a tensor, and otherwise as they are."""
    if not is_tensor(rows) or (library := namespace_of(rows)) is None:
        return values
    if values.dtype == np.float64 and not has_float64(rows):
        values = values.astype(np.float32)
    return library.asarray(values, device=rows.device)
