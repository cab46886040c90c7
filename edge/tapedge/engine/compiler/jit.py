"""From LLVM IR to machine code."""

from functools import cache
from typing import Any

import llvmlite.binding as llvm

from tapedge.engine.compiler.linker import Piece, link, read_object
from tapedge.engine.compiler.target import Target


@cache
def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, ",".join(target.features), opt=2, reloc="pic", codemodel="small"
    )


def _optimise(module: Any, target: Target) -> tuple[Any, Any]:
    machine = _machine(target)
    parsed = llvm.parse_assembly(str(module), llvm.create_context())
    parsed.triple, parsed.data_layout = target.triple, str(machine.target_data)
    parsed.verify()
    # Kernels arrive vectorised and unrolled. LLVM's full pipeline would regroup their sums, and spill.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(parsed, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return machine, parsed


def compile_piece(module: Any, target: Target) -> Piece:
    """The module has one function that is not internal, and calls no library."""
    machine, optimised = _optimise(module, target)
    return read_object(machine.emit_object(optimised))


def machine_code(module: Any, target: Target) -> bytes:
    """One such module, linked for `loader.load_function`."""
    return link([compile_piece(module, target)])[0]
