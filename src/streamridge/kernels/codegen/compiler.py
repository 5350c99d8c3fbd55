"""All Numba policy: how functions are compiled and called."""

import gc
import inspect
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial, update_wrapper
from typing import Annotated, Any, NoReturn, cast

import numba
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock

from streamridge.errors import StreamridgeError
from streamridge.kernels.codegen.cache import KernelCache
from streamridge.kernels.codegen.emit import Function
from streamridge.kernels.codegen.linking import HelperLibrary, KernelLibrary
from streamridge.kernels.codegen.passes import kernel_passes
from streamridge.kernels.codegen.unboxing import InlineUnboxing, python_object

PythonObject = Annotated[Any, "by address"]
"""As the annotation of a `direct_kernel`'s parameter: any object, of which the kernel gets only the address."""

# fastmath would hide NaN and cancel compensated sums. Kernels allocate nothing, so they need no
# reference counting (`_nrt`), which makes them quicker both to compile and to call.
_OPTIONS = {"fastmath": False, "error_model": "numpy", "boundscheck": False, "_nrt": False, "no_cfunc_wrapper": True}

if hasattr(os, "register_at_fork"):  # a child would otherwise wait for ever on a compilation that it does not run
    _release = global_compiler_lock.release
    os.register_at_fork(before=global_compiler_lock.acquire, after_in_parent=_release, after_in_child=_release)


def _refuse_to_interpret(*_: object) -> NoReturn:
    raise StreamridgeError("NUMBA_DISABLE_JIT is set, but streamridge's kernels only run compiled; unset it")


class _PluginCompiler(Compiler):  # type: ignore[misc]
    """Numba's own, for code that may use all that Numba offers."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        """Compiling makes millions of objects, and going over them again and again would take an eighth of its time."""
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()


class _KernelCompiler(_PluginCompiler):
    library_class = KernelLibrary

    def define_pipelines(self) -> Any:
        state, context = self.state, self.state.targetctx
        state.targetctx = context.subtarget(get_python_api=partial(InlineUnboxing, context))
        state.library = self.library_class(context.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        return [kernel_passes(state)]


class _HelperCompiler(_KernelCompiler):
    library_class = HelperLibrary


def _dispatcher(function: Callable[..., Any], cached: bool = True, **options: Any) -> Any:
    if numba.config.DISABLE_JIT:
        return _refuse_to_interpret
    dispatcher = numba.njit(**_OPTIONS | options)(function)
    if cached:
        dispatcher._cache = KernelCache(function, allocates=options.get("_nrt", False))
    # Numba would otherwise compile the function again for each constant that a kernel passes it.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda kinds, keywords: resolve(tuple(map(numba.types.unliteral, kinds)), keywords)
    return dispatcher


def _apart_from_signals(work: Function) -> Function:
    """Signal handlers run on the main thread, and one that saves may need the very kernel that is being compiled.

    Numba cannot be entered twice, so the main thread hands the work to another, for which such a handler can wait.
    """

    def on_another_thread(*arguments: Any) -> Any:
        if threading.current_thread() is not threading.main_thread() or global_compiler_lock.is_locked():
            return work(*arguments)
        outcome: Future[Any] = Future()

        def run() -> None:
            try:
                outcome.set_result(work(*arguments))
            except BaseException as error:
                outcome.set_exception(error)

        try:
            threading.Thread(target=run, name="streamridge compiler").start()
        except RuntimeError:  # at interpreter exit, or out of threads
            run()
        return outcome.result()

    return cast(Function, on_another_thread)


def _kernel(function: Callable[..., Any], **options: Any) -> Any:
    dispatcher = _dispatcher(function, pipeline_class=_KernelCompiler, **options)
    if dispatcher is not _refuse_to_interpret:
        dispatcher.compile = _apart_from_signals(dispatcher.compile)
    return dispatcher


def kernel(function: Function) -> Function:
    """Compile on first call, and release the GIL while running."""
    return cast(Function, _kernel(function, nogil=True))


def brief_kernel(function: Function) -> Function:
    """Compile on first call, and keep the GIL: winning it back would take longer than the work."""
    return cast(Function, _kernel(function))


def compiled(function: Function) -> Function:
    """`numba.njit` for a solver plugin: it releases the GIL, and its cache survives read-only installs and damage."""
    return cast(Function, _dispatcher(function, nogil=True, _nrt=True, pipeline_class=_PluginCompiler))


def _writable(kind: Any) -> Any:
    """A user's array may be read-only in one call and not in the next, so that is no part of its type."""
    if isinstance(kind, numba.types.BaseTuple):
        return kind.from_types(tuple(map(_writable, kind)), getattr(kind, "instance_class", None))
    return kind.copy(readonly=False) if isinstance(kind, numba.types.Array) else kind


def direct_kernel(function: Function) -> Function:
    """A brief kernel for the live loop, where looking up its arguments' types would take longer than its work.

    The first call fixes those types, and later calls are trusted to keep to them. It may be given a `helper`.
    """
    function = inspect.unwrap(function)
    dispatcher = _kernel(function)
    if dispatcher is _refuse_to_interpret:
        return cast(Function, dispatcher)
    parameters = inspect.signature(function).parameters.values()

    def first_call(*arguments: Any) -> Any:
        pairs = zip(parameters, arguments, strict=True)
        kinds = (python_object if each.annotation is PythonObject else numba.typeof(given) for each, given in pairs)
        entry_point = dispatcher.compile(tuple(map(_writable, kinds)))
        caller.__setstate__((entry_point, (), None, vars(caller)))
        return entry_point(*arguments)

    caller: Any = update_wrapper(partial(first_call), function)  # a partial can be redirected, and adds no frame
    return cast(Function, caller)


def address_of_compiled(function: Callable[..., Any], *kinds: Any) -> int:
    """Compile a function of these Numba types, for kernels to `call_compiled`. Its code is never unloaded."""
    dispatcher = _dispatcher(function, no_cpython_wrapper=True, pipeline_class=_PluginCompiler)
    if dispatcher is _refuse_to_interpret:
        _refuse_to_interpret()
    dispatcher.compile(kinds)
    _called_by_address.append(result := dispatcher.overloads[kinds])
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


_called_by_address: list[object] = []


def helper(function: Function) -> Function:
    """Compile for use by kernels alone."""
    return cast(Function, _dispatcher(function, False, no_cpython_wrapper=True, pipeline_class=_HelperCompiler))
