"""Which rows stay on their device, such as a GPU, to be summed there by `store.device_sums`."""

from collections.abc import Sequence
from typing import Any

from streamridge.inputs.delivery import Delivery
from streamridge.inputs.tables import Key, Table, TensorMatrix
from streamridge.inputs.tensors import has_float64, is_on_device, namespace_of
from streamridge.kernels.summing.precision import AUTO, EXTENDED
from streamridge.store.device_sums import DeviceBlock
from streamridge.store.precision import first_precision
from streamridge.store.state import State


class _DeviceMatrix(TensorMatrix):
    def numbers(self, keys: Sequence[Key]) -> list[Any]:
        return [DeviceBlock(self.tensor)] if keys == range(self.width) else super().numbers(keys)


def stays_on_device(state: State, piece: Delivery) -> bool:
    """In the host's memory our own kernels are quicker."""
    return _can_be_summed_there(piece.X) and _needs_only_plain_sums(state, piece.X.length)


def left_on_device(piece: Delivery) -> Delivery:
    """The same rows, whose numbers are then `DeviceBlock`s."""
    y = _DeviceMatrix(piece.y.tensor) if _can_be_summed_there(piece.y) else piece.y
    return piece._replace(X=_DeviceMatrix(piece.X.tensor), y=y)


def _can_be_summed_there(table: Table) -> bool:
    tensor = table.tensor
    if tensor is None or not is_on_device(tensor) or (xp := namespace_of(tensor)) is None:
        return False
    is_dense = "sparse" not in str(getattr(tensor, "layout", ""))  # PyTorch's sparse arrays are of the same class
    return is_dense and xp.isdtype(tensor.dtype, ("bool", "integral", "real floating")) and has_float64(tensor)


def _needs_only_plain_sums(state: State, length: int) -> bool:
    """Rows for several slots would send back several matrices, which is more than the rows themselves."""
    options, ledger = state.options, state.ledger
    has_one_slot = state.keys is None and ledger.slots_per_key == 1 and not ledger.step
    if not has_one_slot or state.weighs or options.terms or options.categorical:
        return False
    if not state.has_columns:
        return True
    stored, precision = state.store.complete.records.moments(0), state.staging.policy.precision
    is_too_early = precision == AUTO and first_precision(stored, length) == EXTENDED
    return state.schema.is_plain and state.store.places is None and precision != EXTENDED and not is_too_early
