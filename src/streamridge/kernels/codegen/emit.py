"""Write LLVM code as ordinary Python arithmetic.

A function under `@emitted` runs at compile time. Its arguments stand for run-time values, and each
operation on them appends an instruction to the calling kernel.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model

from streamridge.kernels.codegen.target import LANES

Function = TypeVar("Function", bound=Callable[..., Any])

F64, I32, I64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
VECTOR = ir.VectorType(F64, LANES)


class VectorType(types.Type):  # type: ignore[misc]
    """Numba's name for `LANES` float64 values in a register."""

    def __init__(self) -> None:
        super().__init__(f"float64x{LANES}")

    def unify(self, _context: Any, other: Any) -> "VectorType | None":
        """A variable that holds now a float and now a vector, as a sum that starts at 0.0 does, is a vector."""
        return self if other == types.float64 else None


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, VECTOR)


vector, int64 = VectorType(), types.int64


class ViewType(types.Type):  # type: ignore[misc]
    """Numba's name for an array of float64 values or of vectors, whose indices are neither checked nor wrapped."""

    def __init__(self, element: Any, dimensions: int) -> None:
        self.element, self.dimensions = element, dimensions
        super().__init__(f"view({element}, {dimensions})")


@register_model(ViewType)
class _ViewModel(models.PrimitiveModel):  # type: ignore[misc]
    """Its address, then the step along each axis but the last."""

    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, ir.ArrayType(I64, numba_type.dimensions))


def size_of(element: Any) -> int:
    return 8 * LANES if element == vector else int(element.bitwidth) // 8


class Value:
    """An int64, a float64 or a vector. Scalars are broadcast where they meet vectors."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.ir = builder, value

    def new(self, value: Any) -> "Value":
        return Value(self.builder, value)

    def splat(self) -> "Value":
        if isinstance(self.ir.type, ir.VectorType):
            return self
        blank = ir.Constant(ir.VectorType(self.ir.type, LANES), ir.Undefined)
        return self.new(self.builder.insert_element(blank, self.ir, I32(0))).shuffle(self.new(blank), [0] * LANES)

    def shuffle(self, other: "Value", lanes: Sequence[int]) -> "Value":
        picks = ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
        return self.new(self.builder.shuffle_vector(self.ir, other.ir, picks))

    def matched(self, *others: Any) -> list[Any]:
        """This value and the others (values or Python numbers), as LLVM operands of one type."""
        number = I64 if self.ir.type == I64 else F64
        values = [self, *(other if isinstance(other, Value) else self.new(number(other)) for other in others)]
        wide = any(value.ir.type == VECTOR for value in values)
        return [(value.splat() if wide else value).ir for value in values]

    def call(self, intrinsic: str, *others: Any) -> "Value":
        operands = self.matched(*others)
        kind = operands[0].type
        return self.declared(f"llvm.{intrinsic}.{f'v{LANES}' if kind == VECTOR else ''}f64", kind, operands)

    def declared(self, name: str, result: Any, operands: Sequence[Any]) -> "Value":
        signature = ir.FunctionType(result, [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.new(self.builder.call(function, operands))

    def pointer(self, pointee: Any) -> Any:
        return self.builder.inttoptr(self.ir, pointee.as_pointer())

    def read(self, kind: Any) -> "Value":
        """The value of LLVM type `kind` at this address, which need not be aligned."""
        return self.new(self.builder.load(self.pointer(kind), align=1))

    def write(self, value: "Value") -> None:
        self.builder.store(value.ir, self.pointer(value.ir.type), align=1)

    def _arithmetic(self, name: str, other: Any) -> "Value":
        return self.new(getattr(self.builder, name if self.ir.type == I64 else f"f{name}")(*self.matched(other)))

    def __add__(self, other: Any) -> "Value":
        return self._arithmetic("add", other)

    def __sub__(self, other: Any) -> "Value":
        return self._arithmetic("sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self._arithmetic("mul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Any) -> "Value":
        return self._arithmetic("div", other)

    def __neg__(self) -> "Value":
        return self.new(self.builder.fneg(self.ir))


class Variable:
    """A value that changes from one turn of a loop to the next. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self._builder = initial.builder
        self._slot = cgutils.alloca_once_value(initial.builder, initial.ir)

    def get(self) -> Value:
        return Value(self._builder, self._builder.load(self._slot))

    def set(self, value: Value) -> None:
        self._builder.store(value.ir, self._slot)


class Array:
    """A NumPy array or a view, contiguous along its last axis. `steps` are those of the other axes."""

    def __init__(self, element: Any, start: Value, steps: Sequence[Value]) -> None:
        self.element, self.start, self.steps = element, start, list(steps)

    def address(self, *indices: Any) -> Value:
        steps = [*self.steps, self.start.new(I64(size_of(self.element)))]
        return sum((step * index for step, index in zip(steps, indices, strict=False)), self.start)

    def __getitem__(self, indices: Any) -> Any:
        """An entry, or a view if there are too few indices for one."""
        indices = indices if isinstance(indices, tuple) else (indices,)
        if len(indices) <= len(self.steps):
            return Array(self.element, self.address(*indices), self.steps[len(indices) :])
        return self.address(*indices).read(VECTOR if self.element == vector else F64)

    def __setitem__(self, indices: Any, value: Value) -> None:
        indices = indices if isinstance(indices, tuple) else (indices,)
        self.address(*indices).write(value.splat() if self.element == vector else value)


@contextmanager
def loop(count: Value) -> Iterator[Value]:
    """Repeat the block `count` times. It is not unrolled, which would only lengthen compilation."""
    builder = count.builder
    with cgutils.for_range(builder, count.ir) as turn:
        yield count.new(turn.index)
        last_block = builder.block
    hint = builder.module.add_metadata(["llvm.loop.unroll.disable"])
    node = builder.module.add_metadata([f"loop {len(builder.module.metadata)}", hint])
    node.operands = (node, hint)  # LLVM identifies a loop by a node that refers to itself
    last_block.terminator.set_metadata("llvm.loop", node)


def cases(selector: Value, choices: Sequence[int]) -> Iterator[int]:
    """Emit the body of a `for` loop over `choices` once per choice, and run the one that equals `selector`."""
    builder = selector.builder
    end = builder.append_basic_block()
    switch = builder.switch(selector.ir, end)
    for choice in choices:
        block = builder.append_basic_block()
        switch.add_case(I64(choice), block)
        builder.position_at_end(block)
        yield choice
        builder.branch(end)
    builder.position_at_end(end)


def _wrap(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array):
        struct = context.make_array(kind)(context, builder, value)
        steps = [Value(builder, step) for step in cgutils.unpack_tuple(builder, struct.strides)]
        return Array(kind.dtype, Value(builder, builder.ptrtoint(struct.data, I64)), steps[:-1])
    if isinstance(kind, ViewType):
        start, *steps = (Value(builder, part) for part in cgutils.unpack_tuple(builder, value))
        return Array(kind.element, start, steps)
    if isinstance(kind, types.BaseTuple):
        parts = [
            _wrap(context, builder, *part) for part in zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
        ]
        return kind.instance_class(*parts) if isinstance(kind, types.BaseNamedTuple) else tuple(parts)
    if isinstance(kind, types.Integer | types.Boolean):
        value = context.cast(builder, value, kind, types.int64)
    return Value(builder, value)


def unwrap(context: Any, builder: Any, kind: Any, result: Any) -> Any:
    """What an emitted function returned, as the LLVM value that Numba expects for this type."""
    if isinstance(kind, ViewType):
        return cgutils.pack_array(builder, [part.ir for part in (result.start, *result.steps)])
    if kind == types.void:
        return context.get_dummy_value()
    if isinstance(kind, types.BaseTuple):
        parts = zip(kind, result, strict=True)
        return context.make_tuple(builder, kind, [unwrap(context, builder, *part) for part in parts])
    return (result.splat() if kind == vector else result).ir


def widest(*kinds: Any) -> Any:
    """The type of arithmetic on these: a vector if any holds one, an int64 if all do, or else a float64."""
    flat = [part for kind in kinds for part in (kind if isinstance(kind, types.BaseTuple) else [kind])]
    flat = [kind.element if isinstance(kind, ViewType) else kind for kind in flat]
    if all(isinstance(kind, types.Integer) for kind in flat):
        return types.int64
    return vector if vector in flat else types.float64


def _register(function: Any, result: Callable[..., Any], *accepted: Any) -> None:
    class Typing(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, kinds: Any, _keywords: Any) -> Any:
            kinds = [types.unliteral(kind) for kind in kinds]
            returned = result(*kinds)
            return None if returned is None else returned(*kinds)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = [_wrap(context, builder, *pair) for pair in zip(signature.args, values, strict=True)]
        return unwrap(context, builder, signature.return_type, function(*arguments))

    infer_global(function, types.Function(Typing))
    for kinds in accepted:
        lower_builtin(function, *kinds)(lower)


def emitted(result: Any) -> Callable[[Function], Function]:
    """Make a function callable from kernels. `result` is a Numba type, or a function from argument types to one."""

    def register(function: Function) -> Function:
        typing = (lambda *_: result) if isinstance(result, types.Type) else result
        _register(function, typing, [types.VarArg(types.Any)])
        return function

    return register


@intrinsic  # type: ignore[untyped-decorator]
def call_compiled(_typing: Any, address: Any, *kinds: Any) -> Any:
    """Call what `address_of_compiled` gave. If it raises, it merely returns early."""

    def lower(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        function_type = context.call_conv.get_function_type(types.void, kinds)
        function = builder.inttoptr(values[0], function_type.as_pointer())
        context.call_conv.call_function(builder, function, types.void, kinds, cgutils.unpack_tuple(builder, values[1]))

    return types.void(address, types.StarArgTuple.from_types(kinds)), lower


def _vector_result(*kinds: Any) -> Any:
    return vector if vector in kinds and {vector, types.float64}.issuperset(kinds) else None


def _indexed(view: Any, indices: Any) -> Any:
    if not isinstance(view, ViewType):
        return None
    left = view.dimensions - (len(indices) if isinstance(indices, types.BaseTuple) else 1)
    return ViewType(view.element, left) if left else view.element


def _assigned(view: Any, indices: Any, value: Any) -> Any:
    is_entry = isinstance(view, ViewType) and _indexed(view, indices) == view.element
    return types.void if is_entry and value in (view.element, types.float64) else None


@lower_cast(types.Float, VectorType)  # type: ignore[untyped-decorator]
def _float_as_vector(_context: Any, builder: Any, _from: Any, _to: Any, value: Any) -> Any:
    return Value(builder, value).splat().ir


for _name in ("add", "sub", "mul", "truediv", "iadd", "isub", "imul", "itruediv"):
    _operands = [VectorType, VectorType], [VectorType, types.Float], [types.Float, VectorType]
    _register(getattr(operator, _name), _vector_result, *_operands)
_register(operator.neg, _vector_result, [VectorType])
_register(operator.getitem, _indexed, [ViewType, types.Any])
_register(operator.setitem, _assigned, [ViewType, types.Any, types.Any])
