"""Write LLVM code as ordinary Python arithmetic.

A function under `@emitted` runs at compile time. Its arguments stand for run-time values, and each
operation on them appends an instruction to the calling kernel.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from streamridge.kernels.compiler import LANES, Function

F64, I32, I64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
VECTOR = ir.VectorType(F64, LANES)


class VectorType(types.Type):  # type: ignore[misc]
    """Numba's name for `LANES` float64 values in a register."""

    def __init__(self) -> None:
        super().__init__(f"float64x{LANES}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, VECTOR)


vector = VectorType()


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
    """A C-contiguous array."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        struct = context.make_array(kind)(context, builder, value)
        self._start = Value(builder, builder.ptrtoint(struct.data, I64))
        self._steps = [Value(builder, step) for step in cgutils.unpack_tuple(builder, struct.strides)]
        self._steps[-1] = Value(builder, I64(kind.dtype.bitwidth // 8))

    def address(self, *indices: Any) -> Value:
        return sum((step * index for step, index in zip(self._steps, indices, strict=False)), self._start)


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
        return Array(context, builder, kind, value)
    if isinstance(kind, types.BaseTuple):
        parts = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
        return tuple(_wrap(context, builder, *part) for part in parts)
    if isinstance(kind, types.Integer | types.Boolean):
        value = context.cast(builder, value, kind, types.int64)
    return Value(builder, value)


def _unwrap(context: Any, builder: Any, kind: Any, result: Any) -> Any:
    if kind == types.void:
        return context.get_dummy_value()
    if isinstance(kind, types.BaseTuple):
        parts = zip(kind, result, strict=True)
        return context.make_tuple(builder, kind, [_unwrap(context, builder, *part) for part in parts])
    return (result.splat() if kind == vector else result).ir


def widest(*kinds: Any) -> Any:
    """The type of arithmetic on these: a vector if any holds one, an int64 if all do, or else a float64."""
    flat = [part for kind in kinds for part in (kind if isinstance(kind, types.BaseTuple) else [kind])]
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
        return _unwrap(context, builder, signature.return_type, function(*arguments))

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


for _operator in (operator.add, operator.sub, operator.mul):
    _register(
        _operator,
        lambda *kinds: vector if kinds[0] == vector else None,
        [VectorType, VectorType],
        [VectorType, types.Float],
    )
