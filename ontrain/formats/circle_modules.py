"""The generated code for circle's schema, of which a process loads only the tables that its files use.

The package imports all of its 212 modules at once, which takes 4.7 MiB and 60 ms. So each is entered in `sys.modules`
first, as a real module that runs its code when something is first looked up in it.
"""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
import threading
from types import ModuleType
from typing import Any

_PACKAGE = "circle_schema.v0_10.circle"
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a module that another thread is halfway through
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def _put_off(module_name: str, folder: str) -> ModuleType:
    """`importlib.util.LazyLoader` would not do: every `import` statement that names its module loads it."""
    module = ModuleType(module_name)

    def load_and_get(name: str) -> Any:
        if name.startswith("__"):  # tools that walk over `sys.modules` ask for such names
            raise AttributeError(name)
        with _lock:
            if "__getattr__" in vars(module):
                spec: Any = importlib.machinery.PathFinder.find_spec(module_name, [folder])
                spec.loader.exec_module(module)
                del module.__getattr__
        return getattr(module, name)

    vars(module)["__getattr__"] = load_and_get
    return module


def _import() -> Any:
    top, *inner = _PACKAGE.split(".")
    if _PACKAGE not in sys.modules and (found := importlib.util.find_spec(top)) and found.origin:
        folder = os.path.join(os.path.dirname(found.origin), *inner)
        for file in os.listdir(folder) if os.path.isdir(folder) else ():  # a frozen application has no such folder
            if file.endswith(".py") and not file.startswith("_"):
                name = f"{_PACKAGE}.{file.removesuffix('.py')}"
                sys.modules[name] = _put_off(name, folder)
    return importlib.import_module(_PACKAGE)


circle = _import()
