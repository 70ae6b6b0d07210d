"""Compiled kernels: cached on disk, run without the GIL, with progress shown during compilation."""

import hashlib
import inspect
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from rpsm_bridge.runtime.progress import track_progress


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Return `function` as a Numba kernel, which is compiled on its first call."""
    # No fastmath: its sums differ between processors, and between fresh and cached code.
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    # Numba tries the source directory, then the user's cache directory. If neither is writable,
    # each process compiles the kernel. NUMBA_DISABLE_JIT returns the plain function.
    if compiled is not function:
        with suppress(RuntimeError):
            compiled._cache = _KernelCache(function)  # type: ignore[attr-defined]
    return compiled


class _KernelCache(FunctionCache):
    """Loads machine code without the compiler's registries, which take 0.4 s to import and index.

    Cached code links only to Numba's runtime and C helpers, unless it hashes strings. No kernel
    may do that, since those symbols are defined with the registries.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)

    def _index_key(self, sig: Any, codegen: Any) -> tuple[Any, ...]:
        """Numba watches only the kernel's file, though it also compiles in what that imports."""
        namespace = self._py_func.__globals__
        modules = {str(getattr(value, "__module__", "")) for value in namespace.values()}
        imported = sorted(name for name in modules if name.startswith("rpsm_bridge."))
        return *super()._index_key(sig, codegen), *map(_hash_module, imported)


@cache
def _hash_module(name: str) -> str:
    return hashlib.sha256(Path(inspect.getfile(sys.modules[name])).read_bytes()).hexdigest()


class _CompileListener(event.Listener):
    """Receives every compilation in the process. Numba's compiler lock serialises them."""

    def __init__(self) -> None:
        self._contexts: list[ExitStack] = []

    def on_start(self, event: Any) -> None:
        context = ExitStack()
        module = getattr(event.data["dispatcher"].py_func, "__module__", None)
        if str(module).startswith("rpsm_bridge.") and not self._contexts:
            context.enter_context(track_progress("Compiling (first run only)"))
        self._contexts.append(context)

    def on_end(self, event: Any) -> None:
        # A compilation may have started before this listener was registered.
        if self._contexts:
            self._contexts.pop().close()


event.register("numba:compile", _CompileListener())
