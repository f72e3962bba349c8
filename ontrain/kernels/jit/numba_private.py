"""Every use of Numba's private APIs. Tested on Numba 0.62 to 0.68.

Numba offers no way to give a function a cache of one's own, nor to type an attribute by its name.
"""

import pickle
import sys
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite
import numba
from numba.core import serialize
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.typing import templates

from ontrain.errors import OptionError

_libraries: list[Any] = []


def check_enabled() -> None:
    if numba.config.DISABLE_JIT:
        raise OptionError("NUMBA_DISABLE_JIT is set, but ontrain's kernels exist only as compiled code: unset it")


def processor() -> tuple[str, str, str]:
    """LLVM's triple, processor name and features for the code that Numba makes."""
    return cpu_target.target_context.codegen().magic_tuple()


def settings() -> tuple[Any, ...]:
    """All that decides which machine code Numba makes of a given function."""
    flags = int(numba.config.OPT), numba.config.BOUNDSCHECK, numba.config.DEBUGINFO_DEFAULT
    return numba.__version__, llvmlite.__version__, sys.version_info[:2], processor(), flags


def compile_c_function(function: Callable[..., Any], parameters: Sequence[Any], flags: dict[str, Any]) -> Any:
    with global_compiler_lock:
        uncompiled: Any = CFunc(function, (tuple(parameters), numba.void), locals={}, options=flags)
        return uncompiled._compile_uncached()


def to_bytes(code: Any) -> bytes:
    with global_compiler_lock:
        assert not code.library.has_dynamic_globals, "an address of this process would be kept"
        bare = code._replace(type_annotation="")  # that listing is large, and slow to make
        return serialize.dumps(bare._reduce())


def from_bytes(contents: bytes) -> Any:
    with global_compiler_lock:
        # A `prange` needs the allocator's symbols. `refresh` would load those too, and the rest of the compiler.
        rtsys.initialize(cpu_target.target_context)
        return CompileResult._rebuild(cpu_target.target_context, *pickle.loads(contents))


def address_of(code: Any) -> int:
    """It stays good for the life of the process. The rest of `code`, such as its typed IR, may go."""
    _libraries.append(code.library)
    with global_compiler_lock:
        return code.library.get_pointer_to_function(code.fndesc.llvm_cfunc_wrapper_name)


def type_calls(function: Callable[..., Any], signature_for: Callable[[Sequence[Any]], Any]) -> None:
    """Let `signature_for(the arguments' types)` type calls of `function`, where it does not give None."""

    @templates.infer_global(function)
    class Typing(templates.AbstractTemplate):
        def generic(self, given: Sequence[Any], _: Any) -> Any:
            return signature_for(given)


def type_attributes(owner: type, type_of: Callable[[Any, str], Any]) -> None:
    """Let `type_of(a type, a name)` type the attributes of a class of types."""

    @templates.infer_getattr
    class Typing(templates.AttributeTemplate):
        key = owner

        def generic_resolve(self, kind: Any, name: str) -> Any:
            return type_of(kind, name)
