"""How a kernel takes its arguments.

Numba calls into C for each array and checks it again, which takes time in every call, and much code to compile.
By then their types are known, so arrays and tuples are read where they lie.
"""

from math import prod
from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.pythonapi import PythonAPI
from numba.extending import NativeValue, models, register_model

from streamridge.kernels import abi
from streamridge.kernels.codegen.emit import I64, Value


class _ObjectType(types.Type):  # type: ignore[misc]
    """Any object, of which a kernel gets only the address."""


@register_model(_ObjectType)
class _ObjectModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, I64)


python_object = _ObjectType("PythonObject")


class InlineUnboxing(PythonAPI):  # type: ignore[misc]
    def to_native_value(self, kind: Any, given: Any) -> Any:
        address = Value(self.builder, self.builder.ptrtoint(given, I64))
        if kind == python_object:
            return NativeValue(address.ir)
        if isinstance(kind, types.Array):
            return NativeValue(self._array(kind, address))
        if isinstance(kind, types.BaseTuple):
            return self._tuple(kind, address)
        return super().to_native_value(kind, given)

    def _array(self, kind: Any, address: Value) -> Any:
        context, builder = self.context, self.builder
        axes = [abi.array_axis(address, address.new(I64(axis))) for axis in range(kind.ndim)]
        model = context.data_model_manager[kind]
        fields = {
            "nitems": prod((length for length, _ in axes), start=address.new(I64(1))).ir,
            "itemsize": I64(context.get_abi_sizeof(context.get_data_type(kind.dtype))),
            "data": abi.array_data(address).pointer(context.get_data_type(kind.dtype)),
            "shape": cgutils.pack_array(builder, [length.ir for length, _ in axes], I64),
            "strides": cgutils.pack_array(builder, [step.ir for _, step in axes], I64),
        }
        array = model.get_value_type()(None)
        for name, value in fields.items():
            array = model.set(builder, array, value, name)
        return array

    def _tuple(self, kind: Any, address: Value) -> Any:
        items, has_failed = [], cgutils.false_bit
        for position, item_kind in enumerate(kind):
            given = abi.tuple_item(address, address.new(I64(position)))
            item = self.to_native_value(item_kind, self.builder.inttoptr(given.ir, self.pyobj))
            items.append(item.value)
            has_failed = self.builder.or_(has_failed, item.is_error)
        return NativeValue(self.context.make_tuple(self.builder, kind, items), is_error=has_failed)
