"""Every use of Numba's private APIs. Tested on Numba 0.62 to 0.68.

Numba offers no way to get a function's instructions before it optimizes them, nor to type an attribute by its name.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numba
from numba.core import codegen
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.typing import templates

from ontrain.errors import OptionError


class _Unoptimized(codegen.JITCodeLibrary):
    """Numba would optimize each helper, make machine code of it, and do both again in every function that calls it."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def only_translate() -> None:
    """From now on Numba makes no machine code. This is for a process that runs none, and may compile for any target."""
    generator = cpu_target.target_context.codegen()
    generator._library_class, generator.set_env = _Unoptimized, lambda *_: None


def is_only_translating() -> bool:
    return cpu_target.target_context.codegen()._library_class is _Unoptimized


def translate(dispatcher: Any, parameters: Sequence[Any]) -> tuple[Any, str]:
    """An LLVM module with a function and all that it calls, and that function's name."""
    if numba.config.DISABLE_JIT:
        raise OptionError("NUMBA_DISABLE_JIT is set, but ontrain's kernels exist only as compiled code: unset it")
    with global_compiler_lock:
        dispatcher.compile(tuple(parameters))
        result = dispatcher.overloads[tuple(parameters)]
        assert not result.library.has_dynamic_globals, "an address of this process would be kept"
        return result.library._get_module_for_linking().clone(), result.fndesc.llvm_func_name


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
