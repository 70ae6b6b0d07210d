"""The embedded R: started on first use, called by one thread at a time."""

import atexit
import locale
import os
import re
import sys
import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from types import SimpleNamespace
from typing import Any

lazy import numpy as np

from rpsm_bridge.bridge.locate import INSTALL_R, locate_r_file, locate_r_home
from rpsm_bridge.errors import BridgeError, RpsmWarning
from rpsm_bridge.runtime.interruption import submit_to_thread, wait_for_result

INSTALL_OPTMATCH = (
    "In a conda environment, run `conda install -c conda-forge r-optmatch`. "
    'Elsewhere, run `install.packages("optmatch")` in that R.'
)
INSTALL_RPY2 = "Run `python -m pip install rpy2`."
MIN_OPTMATCH = (0, 10, 8)
# With the default heap of 350,000 nodes, a fifth of the loading of optmatch is garbage collection.
_INIT_OPTIONS = ("rpy2", "--quiet", "--no-save", "--no-restore", "--min-nsize=2M")
_session_lock = threading.RLock()

# The value, the warnings and the errors of a call.
type Response = tuple[Any, list[str], list[str]]


def call_r(function: str, *arguments: Any) -> Any:
    """Call a function of bridge.R on int32 or float64 arrays. Returns an array or a list."""
    return unpack_response(wait_for_result(_submit_call(function, arguments)))


def unpack_response(response: Response) -> Any:
    """Return the value of `response`, after relaying R's warnings or raising its error."""
    value, warning_messages, error_messages = response
    if error_messages:
        raise BridgeError(
            f"R stopped: {error_messages[0]}\nRun `rpsm doctor` to check the installation."
        )
    for message in warning_messages:
        warnings.warn(f"R: {message}", RpsmWarning, stacklevel=3)
    return value


@cache
def get_r_versions() -> dict[str, str]:
    """Return the versions of R and optmatch in use."""
    versions = dict(zip(("R", "optmatch"), call_r("get_versions"), strict=True))
    if tuple(map(int, re.findall(r"\d+", versions["optmatch"]))) < MIN_OPTMATCH:
        raise BridgeError(f"optmatch {versions['optmatch']} is too old. {INSTALL_OPTMATCH}")
    return versions


@cache
def start_r_in_background() -> None:
    """Start R while Python does other work. The next `call_r` raises any failure."""
    _submit_call("load_solver", ())


def skip_r_finalizers() -> None:
    """At exit, only delete R's temporary directory. rpy2 would first collect all of R's garbage."""
    if rinterface := sys.modules.get("rpy2.rinterface"):
        atexit.unregister(rinterface.endr)
        atexit.register(_delete_r_directory)


def _delete_r_directory() -> None:
    with _session_lock:
        sys.modules["rpy2.rinterface"].openrlib.rlib.R_CleanTempDir()


def evaluate_call(function: str, arguments: tuple[Any, ...]) -> Response:
    """Call a function of bridge.R on the current thread."""
    with _session_lock:
        rinterface, r_lock, functions = _start_r()
        with r_lock, _disable_event_callback(rinterface):
            vector_types = {
                "int32": rinterface.IntSexpVector,
                "float64": rinterface.FloatSexpVector,
            }
            vectors = [
                vector_types[array.dtype.name].from_memoryview(memoryview(array))
                for array in arguments
            ]
            value, warning_messages, error_messages = functions[function](*vectors)
            is_numeric = value.typeof == rinterface.RTYPES.REALSXP and len(value) > 0
            response = (
                np.array(value.memoryview()) if is_numeric else list(value),
                list(warning_messages),
                list(error_messages),
            )
            # Releasing an R object also needs the lock.
            del vectors, value, warning_messages, error_messages
    return response


def _disable_event_callback(rinterface: Any) -> AbstractContextManager[None]:
    """R calls it 18,000 times while loading optmatch, and each call waits for Python's GIL."""
    if os.name == "nt":  # There, the callback is part of R's start-up parameters.
        return nullcontext()
    library = rinterface.openrlib
    return _replace_attribute(library.rlib, "ptr_R_ProcessEvents", library.ffi.NULL)


def _submit_call(function: str, arguments: tuple[Any, ...]) -> Future[Response]:
    # R discards a SIGINT that is handled on its own thread, so the caller's thread only waits.
    return submit_to_thread(evaluate_call, function, arguments, daemon=False)


@cache
def _start_r() -> tuple[Any, Any, Any]:
    r_home = locate_r_home()
    with _preserve_process_state():
        os.environ.update(R_HOME=str(r_home), R_PROFILE_USER=os.devnull)
        # ABI mode loads the R in `r_home`. API mode needs an extension compiled against that R.
        os.environ.setdefault("RPY2_CFFI_MODE", "ABI")
        # Packages are compiled at installation; R's JIT would compile only their S4 dispatch code.
        os.environ.setdefault("R_ENABLE_JIT", "0")
        try:
            rinterface = _import_rinterface()
            from rpy2.rinterface_lib import embedded, openrlib

            if not embedded.isinitialized():
                embedded.set_initoptions(_INIT_OPTIONS)  # type: ignore[arg-type]
                _initialize_r(rinterface)
        except Exception as error:
            is_missing = isinstance(error, ModuleNotFoundError) and error.name == "rpy2"
            hint = f"R must be built as a shared library, and RPY2_CFFI_MODE unset. {INSTALL_R}"
            raise BridgeError(
                f"rpy2 could not start the R in {r_home} ({error}). "
                f"{INSTALL_RPY2 if is_missing else hint}"
            ) from None
        with openrlib.rlock:
            base = rinterface.baseenv
            if not base["system.file"](package="optmatch")[0]:
                raise BridgeError(f"The R in {r_home} has no optmatch. {INSTALL_OPTMATCH}")
            functions = base["new.env"](parent=base)
            base["sys.source"](str(locate_r_file("bridge.R")), functions)
    return rinterface, openrlib.rlock, functions


def _import_rinterface() -> Any:
    from rpy2 import situation

    # The import runs Rscript, for a sixth of the start-up time, to get a path that it never uses.
    with _replace_attribute(situation, "r_ld_library_path_from_subprocess", lambda r_home: ""):
        from rpy2 import rinterface
    return rinterface


def _initialize_r(rinterface: Any) -> None:
    """Initialize R without rpy2's warning that Ctrl-C will not reach it, which is intended."""
    read_r_environment = rinterface._getrenvvars

    def read_environment_with_utils_only() -> Any:
        # rpy2 runs Rscript to list R's environment variables, which needs no other package.
        with _preserve_process_state():
            os.environ["R_DEFAULT_PACKAGES"] = "utils"
            return read_r_environment()

    def emit_other_warning(message: Any, *arguments: Any, **keywords: Any) -> None:
        if not str(message).startswith("R is not initialized by the main thread"):
            warnings.warn(message, *arguments, **keywords)

    with (
        _replace_attribute(rinterface, "_getrenvvars", read_environment_with_utils_only),
        # A warning filter is lost when another thread exits `catch_warnings`, as pandas often does.
        _replace_attribute(rinterface, "warnings", SimpleNamespace(warn=emit_other_warning)),
    ):
        rinterface.initr(interactive=False)


@contextmanager
def _replace_attribute(module: Any, name: str, value: Any) -> Iterator[None]:
    original_value = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, original_value)


@contextmanager
def _preserve_process_state() -> Iterator[None]:
    """Restore the locale and the environment variables, which starting R changes."""
    environment, locale_name = dict(os.environ), locale.setlocale(locale.LC_ALL)
    try:
        yield
    finally:
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(dict(environment.items() - os.environ.items()))
        with suppress(locale.Error):
            locale.setlocale(locale.LC_ALL, locale_name)


def _reset_after_fork() -> None:
    global _session_lock
    _session_lock = threading.RLock()
    # rpy2's exit handler would delete the temporary directory of the parent's R.
    if rinterface := sys.modules.get("rpy2.rinterface"):
        atexit.unregister(rinterface.endr)
        atexit.unregister(_delete_r_directory)


# A child inherits locks but no threads, so a fork waits until R has started and is idle.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _session_lock.acquire(),
        after_in_parent=lambda: _session_lock.release(),
        after_in_child=_reset_after_fork,
    )
