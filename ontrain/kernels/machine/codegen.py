"""A variant's machine code, as an object file that needs nothing but the C library. This imports the compiler."""

import functools
import re
from typing import Any

import llvmlite.binding as llvm

from ontrain.kernels.arguments import Row
from ontrain.kernels.jit import lowering, numba_private
from ontrain.kernels.jit.compiler import Routine, Variant
from ontrain.kernels.machine import prange_layer
from ontrain.kernels.target import HOST, Target, host

# What is left of Python and of Numba's runtime in a module: the GIL, chunk sizes, and the reporting of exceptions.
_RUNTIME = re.compile(
    r"_?Py|numba_(gil|do_raise|unpickle|runtime_build)|NRT_|.*_parallel_chunksize|deallocate_sched|printf"
)
# The stack arrays of a tile reach registers only in a pass after the one that unrolls their loops.
_PASSES = 2


def object_file(variant: Variant, symbol: str) -> bytes:
    """It defines `symbol` alone."""
    return _machine(variant.target).emit_object(_optimized(variant, symbol))


def assembly(variant: Variant, symbol: str = "kernel") -> str:
    return _machine(variant.target).emit_assembly(_optimized(variant, symbol))


def _optimized(variant: Variant, symbol: str) -> Any:
    target, machine = variant.target, _machine(variant.target)
    module = _retargeted(_whole_module(variant, symbol), target)
    for _ in range(_PASSES):
        options = llvm.create_pipeline_tuning_options(speed_level=3)
        options.loop_vectorization, options.slp_vectorization = True, False
        builder = llvm.create_pass_builder(machine, options)
        builder.getModulePassManager().run(module, builder)
    # Only now, because LLVM would inline a large helper that has one caller, and then run out of registers.
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != symbol:
            value.linkage = "internal"
    return module


def _whole_module(variant: Variant, symbol: str) -> Any:
    routine, parameters, target = variant
    module = _as_c_function(symbol, "void", routine, parameters, target)
    for name, (helper, kinds) in prange_layer.FUNCTIONS.items():
        if declared := next((each for each in module.functions if each.name == name), None):
            _link(module, _as_c_function(name, _result_of(declared), helper, kinds, target))
    stubs = [_doing_nothing(each) for each in module.functions if _is_runtime(each)]
    stubs += [f'@"{each.name}" = global i8 0' for each in module.global_variables if _is_runtime(each)]
    late = (each for row in parameters if isinstance(row, Row) for each in row.statics_known(late=True))
    stubs += [f"@{lowering.LATE_STATIC}{name} = constant i64 {int(value)}" for name, value in late]
    _link(module, llvm.parse_assembly("\n".join(stubs)))
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != symbol and value.linkage.name in ("external", "common"):
            value.linkage = "linkonce_odr"  # dropped unless it is used
    return module


def _as_c_function(name: str, result: str, routine: Routine, parameters: tuple[Any, ...], target: Target) -> Any:
    kinds = [lowering.numba_type(kind, target) for kind in parameters]
    body, inner = numba_private.translate(routine.value_for(target), kinds)
    module = llvm.parse_assembly(_entry(name, body.get_function(inner), result, routine.is_parallel))
    _link(module, body)
    return module


def _link(module: Any, other: Any) -> None:
    module.triple = other.triple = llvm.get_process_triple()
    module.data_layout = other.data_layout = ""
    module.link_in(other)


def _is_runtime(value: Any) -> bool:
    return value.is_declaration and bool(_RUNTIME.match(value.name))


def _result_of(function: Any) -> str:
    return str(function.global_value_type).split(" (")[0]


def _entry(name: str, function: Any, result: str, takes_pool: bool) -> str:
    """LLVM text. Numba's functions take places for a result and for an exception first, and return a status."""
    kinds = [str(argument.type) for argument in function.arguments][2:]
    operands = [f"{kind} %a{n}" for n, kind in enumerate(kinds)]
    pool = f"@{prange_layer.POOL_VARIABLE}"
    lines = [
        f'declare i32 @"{function.name}"({", ".join(["ptr", "ptr", *kinds])})',
        f"{pool} = global ptr null" * takes_pool,
        f'define {result} @"{name}"({", ".join(["ptr %pool"] * takes_pool + operands)}) {{',
        f"store ptr %pool, ptr {pool}" * takes_pool,
        "%result = alloca i64",
        "%exception = alloca ptr",
        f'call i32 @"{function.name}"({", ".join(["ptr %result", "ptr %exception", *operands])})',
        "ret void" if result == "void" else f"%value = load {result}, ptr %result\nret {result} %value",
        "}",
    ]
    return "\n".join(lines)


def _doing_nothing(function: Any) -> str:
    result, parameters = str(function.global_value_type).split(" ", 1)
    value = "" if result == "void" else "zeroinitializer"
    return f'define {result} @"{function.name}"{parameters} {{\nret {result} {value}\n}}'


def _retargeted(module: Any, target: Target) -> Any:
    """Numba writes for its host, but every target has the same sizes and order of bytes."""
    tuning = llvm.get_host_cpu_name() if target.tuning == HOST else target.tuning
    text = re.sub(r"(?m)^(define .*) \{$", rf'\1 nounwind "tune-cpu"="{tuning}" {{', str(module))
    module, machine = llvm.parse_assembly(text), _machine(target)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    return module


@functools.cache
def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    is_foreign = target.platform != host().platform
    triple = f"{target.instructions.machine}-unknown-linux-gnu" if is_foreign else llvm.get_process_triple()
    # Every x86-64 processor takes PREFETCHW, if only as a no-op.
    cpu, *further = f"{target.instructions.name}+prfchw".split("+") if target.is_x86 else ["generic"]
    features = ",".join(f"+{each}" for each in further)
    placing: dict[str, Any] = {"reloc": "pic", "codemodel": "small"} if target.system == "linux" else {"jit": True}
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=3, **placing)
