"""Numba's compiler, cut down for a program made of many small functions.

Numba optimises each function, emits its machine code, and does both again inside every caller. Here a building block
is only translated. The function that Python calls links all of its blocks, and is optimised once.
"""

import gc
import types
from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm
from numba.core import typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, Flags
from numba.core.compiler_machinery import PassManager


class _Block(JITCodeLibrary):
    """Code that is only ever linked into a caller."""

    codegen = types.SimpleNamespace(set_env=lambda name, environment: None)
    _texts: Sequence[str] = ()

    def add_ir_module(self, ir_module: Any) -> None:
        self._texts = [*self._texts, str(ir_module)]

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    def _get_module_for_linking(self) -> Any:
        if self._shared_module is None:
            libraries = [self]
            for library in libraries:
                if isinstance(library, _Block):
                    libraries += [new for new in dict.fromkeys(library._linking_libraries) if new not in libraries]
                    for text in library._texts:
                        self._final_module.link_in(llvm.parse_assembly(text))
            for library in libraries:  # Numba's own come last: linking drops whatever of theirs is not yet called.
                if not isinstance(library, _Block):
                    self._final_module.link_in(library._get_module_for_linking(), preserve=True)
        return super()._get_module_for_linking()


class _Program(JITCodeLibrary):
    """A function that Python calls."""

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_unrolling = tuning.loop_interleaving = tuning.slp_vectorization = False
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


class _SettledFlags(Flags):
    """Numba hashes and compares the flags for each overload of each operator that it considers."""

    def values(self) -> dict[str, Any]:
        if "_settled" not in vars(self):
            self._settled = super().values()
        return self._settled


class BlockCompiler(Compiler):
    """For building blocks. They use no closures, `with` blocks, array expressions or literal unrolling."""

    library: type = _Block
    passes = (
        untyped_passes.TranslateByteCode,
        untyped_passes.FixupArgs,
        untyped_passes.IRProcessing,
        untyped_passes.GenericRewrites,
        untyped_passes.DeadBranchPrune,
        untyped_passes.ReconstructSSA,
        typed_passes.NopythonTypeInference,
        typed_passes.PreLowerStripPhis,
        typed_passes.IRLegalization,
        typed_passes.AnnotateTypes,
        typed_passes.NativeLowering,
        typed_passes.NoPythonBackend,
    )

    def define_pipelines(self) -> list[Any]:
        manager = PassManager("onlinekrl")
        for step in self.passes:
            manager.add_pass(step)
        manager.finalize()
        return [manager]

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        self.state.flags, collecting = _SettledFlags(self.state.flags), gc.isenabled()
        gc.disable()  # Compiling makes millions of objects, and drops few.
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()


class ProgramCompiler(BlockCompiler):
    """For the functions that Python calls."""

    library = _Program
