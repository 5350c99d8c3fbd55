"""From Python to LLVM's code, by the few of Numba's passes that kernels need.

Kernels have no closures, generators, `with` or `try`, and allocate nothing. So they can do without the passes that look
for those, and without working out, again and again, where each variable dies. That is most of Numba's own time.
"""

import operator
from collections import Counter
from copy import copy
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, rewrites, typed_passes, untyped_passes
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.ir import Assign
from numba.core.ir_utils import build_definitions
from numba.core.lowering import Lower
from numba.core.ssa import reconstruct_ssa

from streamridge.kernels.codegen.emit import I64

_HALVES_OF_A_PAIR = ("pair_first", "pair_second")


@register_pass(mutates_CFG=True, analysis_only=False)
class _Prepare(FunctionPass):  # type: ignore[misc]
    """Mark constant indices and exponents, and give each assignment a variable of its own, with a type of its own."""

    _name = "streamridge_prepare"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        function = state.func_ir
        for rewrite_class in rewrites.rewrite_registry.rewrites["before-inference"]:
            rewrite = rewrite_class(state)
            for label in function.blocks:
                while rewrite.match(function, function.blocks[label], state.typemap, state.calltypes):
                    function.blocks[label] = rewrite.apply()
        reconstruct_ssa(function)
        function._definitions = build_definitions(function.blocks)
        return True


_resolved: dict[Any, tuple[Any, Any]] = {}


def _remembering(context: Any) -> Any:
    """A typing context that resolves each call once. Numba tries every meaning of `+` whenever it meets one."""

    def resolve(function: Any, kinds: Any, keywords: Any) -> Any:
        if keywords or not isinstance(function, types.Function):
            return context.resolve_function_type(function, kinds, keywords)
        call = function, tuple(kinds)
        if call not in _resolved:
            signature = context.resolve_function_type(function, kinds, keywords)
            _resolved[call] = signature, function.get_impl_key(signature)
        signature, implementation = _resolved[call]
        function._impl_keys[signature.args] = implementation  # a user's function may since have chosen another
        return signature

    remembering = copy(context)
    remembering.resolve_function_type = resolve
    return remembering


class _Builder(ir.IRBuilder):  # type: ignore[misc]
    def extract_value(self, whole: Any, index: Any, name: str = "") -> Any:
        """Tuples are forever packed only to be unpacked, and then the part is at hand."""
        while isinstance(whole, ir.InsertValue) and len(whole.indices) == 1 and isinstance(index, int):
            if whole.indices[0] == index:
                return whole.value
            whole = whole.aggregate
        return super().extract_value(whole, index, name)


class _Lower(Lower):  # type: ignore[misc]
    """Leaves out the many copies through memory that Numba would write, and LLVM take out again."""

    def _find_singly_assigned_variable(self) -> None:
        """These need no place in memory, whichever block reads them."""
        assigned = Counter(step.target.name for block in self.blocks.values() for step in block.find_insts(Assign))
        self._singly_assigned_vars = {name for name, times in assigned.items() if times == 1}
        self._blk_local_varmap: dict[str, Any] = {}

    def setup_function(self, description: Any) -> None:
        super().setup_function(description)
        self.builder = _Builder(self.entry_block)

    def lower_function_body(self) -> Any:
        """In an order that puts each assignment before its uses."""
        self.blkmap = {label: self.function.append_basic_block() for label in self.blocks}
        self.pre_lower()
        entry = self.builder.block
        for label in compute_cfg_from_blocks(self.blocks).topo_order():
            self.builder.position_at_end(self.blkmap[label])
            self.lower_block(self.blocks[label])
        return entry

    def pre_block(self, _block: Any) -> None:
        """Numba would look through it for `try`."""

    def alloca_lltype(self, _name: str, kind: Any, datamodel: Any = None) -> Any:
        return cgutils.alloca_once(self.builder, kind)

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        if name in self._singly_assigned_vars:
            self._blk_local_varmap[name] = value
        else:
            self.builder.store(value, self.getvar(name))

    def lower_binop(self, kind: Any, expression: Any, operation: Any) -> Any:
        """Numba would type it up to four times more, in search of a form for constants that only powers have."""
        if operation is operator.pow:
            return super().lower_binop(kind, expression, operation)
        signature = self.fndesc.calltypes[expression]
        operands = list(map(self._cast_var, (expression.lhs, expression.rhs), signature.args))
        typing = self.context.typing_context
        function = typing.resolve_value_type(operation)
        apply = self.context.get_function(function, typing.resolve_function_type(function, signature.args, {}))
        return self.context.cast(self.builder, apply(self.builder, operands), signature.return_type, kind)

    def lower_expr(self, kind: Any, expression: Any) -> Any:
        """A loop over a range compares its index with the end, where Numba's would divide to count the turns."""
        builder, operation = self.builder, expression.op
        if operation == "call" and kind == types.range_state64_type and self._calls_range(expression):
            bounds = [self._cast_var(bound, types.int64) for bound in expression.args]
            start, stop = bounds[:2] if len(bounds) > 1 else (I64(0), bounds[0])
            return cgutils.make_anonymous_struct(builder, [start, stop, bounds[2] if len(bounds) > 2 else I64(1)])
        if operation == "getiter" and kind == types.range_iter64_type:
            start, stop, step = cgutils.unpack_tuple(builder, self.loadvar(expression.value.name), 3)
            counter = cgutils.alloca_once_value(builder, start)
            return cgutils.make_anonymous_struct(builder, [counter, stop, step, counter.type(None)])
        if operation == "iternext" and self.typeof(expression.value.name) == types.range_iter64_type:
            counter, stop, step = cgutils.unpack_tuple(builder, self.loadvar(expression.value.name), 3)
            index = builder.load(counter)
            builder.store(builder.add(index, step, flags=["nsw"]), counter)
            is_below, is_above = (builder.icmp_signed(relation, index, stop) for relation in "<>")
            goes_on = builder.select(builder.icmp_signed(">", step, I64(0)), is_below, is_above)
            return cgutils.make_anonymous_struct(builder, [index, goes_on])
        if operation in _HALVES_OF_A_PAIR:
            return builder.extract_value(self.loadvar(expression.value.name), _HALVES_OF_A_PAIR.index(operation))
        return super().lower_expr(kind, expression)

    def _calls_range(self, call: Any) -> bool:
        return getattr(self.typeof(call.func.name), "typing_key", None) is range and call.vararg is None

    def _entry(self, array: Any, index: Any) -> Any:
        """The address of one entry of a NumPy array, or None if something else is indexed."""
        builder, kind, index_kind = self.builder, self.typeof(array.name), self.typeof(index.name)
        is_tuple = isinstance(index_kind, types.BaseTuple)
        axes = [types.unliteral(axis) for axis in (index_kind if is_tuple else [index_kind])]
        if not isinstance(kind, types.Array) or not kind.aligned or axes != [types.int64] * kind.ndim:
            return None
        indices = cgutils.unpack_tuple(builder, self.loadvar(index.name)) if is_tuple else [self.loadvar(index.name)]
        field = partial(self.context.data_model_manager[kind].get, builder, self.loadvar(array.name))
        shape, strides = cgutils.unpack_tuple(builder, field("shape")), cgutils.unpack_tuple(builder, field("strides"))
        rules = {"wraparound": True, "boundscheck": self.context.enable_boundscheck}
        return cgutils.get_item_pointer2(
            self.context, builder, field("data"), shape, strides, kind.layout, indices, **rules
        )

    def lower_getitem(self, kind: Any, expression: Any, array: Any, index: Any, signature: Any) -> Any:
        if (entry := self._entry(array, index)) is None:
            return super().lower_getitem(kind, expression, array, index, signature)
        value = self.context.unpack_value(self.builder, self.typeof(array.name).dtype, entry)
        return self.context.cast(self.builder, value, signature.return_type, kind)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        if (entry := self._entry(array, index)) is None:
            return super().lower_setitem(array, index, value, signature)
        element = self.typeof(array.name).dtype
        return self.context.pack_value(self.builder, element, self._cast_var(value, element), entry)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.BaseNativeLowering):  # type: ignore[misc]
    _name = "streamridge_lowering"
    lowering_class = _Lower

    def run_pass(self, state: Any) -> Any:
        state.func_ir = typed_passes.PreLowerStripPhis()._strip_phi_nodes(state.func_ir)
        return super().run_pass(state)


def kernel_passes(state: Any) -> Any:
    """For a compiler whose target context is its own copy."""
    state.typingctx = state.targetctx.typing_context = _remembering(state.typingctx)
    manager = PassManager("streamridge")
    for each in (
        untyped_passes.TranslateByteCode,
        untyped_passes.FixupArgs,
        untyped_passes.DeadBranchPrune,
        _Prepare,
        typed_passes.NopythonTypeInference,
        _Lowering,
        typed_passes.NoPythonBackend,
    ):
        manager.add_pass(each)
    manager.finalize()
    return manager
