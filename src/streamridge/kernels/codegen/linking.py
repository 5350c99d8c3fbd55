"""From LLVM's code to machine code: a kernel is joined with all its helpers, and the whole is optimised once."""

import re
from collections import Counter
from types import SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.runtime import rtsys

_FUNCTION_NAME = re.compile(r'@"?([^\s"(]+)"?\(')


class KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _pass_builder(self) -> Any:
        """The loops that matter are unrolled as they are written. Unrolling the rest would double LLVM's work."""
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization, options.slp_vectorization, options.loop_unrolling = True, False, False
        return llvm.create_pass_builder(self._codegen._tm, options)

    def _optimize_functions(self, module: Any) -> None:
        """Only enough to shrink it, since a helper's code is copied into each kernel that uses it."""
        module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_dead_code_elimination_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, self._pass_builder())

    def add_linking_library(self, library: Any) -> None:
        if library is not rtsys.library:  # which counts references, as kernels do not
            super().add_linking_library(library)

    def _optimize_final_module(self) -> None:
        """A tuple of arrays is passed as up to hundreds of numbers. From `internal` functions LLVM drops those unread.

        It also inlines each that is called once, but unless told to, only after optimising it again at every depth.
        """
        mentions = Counter(_FUNCTION_NAME.findall(str(self._final_module)))
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = llvm.Linkage.internal
                if mentions[function.name] == 2:  # its definition, and one call
                    function.add_function_attribute("alwaysinline")
        builder = self._pass_builder()
        builder.getModulePassManager().run(self._final_module, builder)


class HelperLibrary(KernelLibrary):
    """A helper's code is optimised and assembled within each kernel that uses it, so it need not be by itself too."""

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
