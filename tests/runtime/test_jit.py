import subprocess
import sys

import numba

from rpsm_bridge.runtime.jit import compile_kernel


def test_listener_accepts_a_function_without_a_module():
    namespace = {}
    exec("def add_one(value): return value + 1", namespace)
    assert numba.njit(namespace["add_one"])(41) == 42


def test_kernel_runs_as_python_if_compilation_is_disabled(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    assert compile_kernel(lambda value: value + 1)(41) == 42


def test_cached_kernel_runs_without_the_compiler_registries(tmp_path):
    (tmp_path / "script.py").write_text("""
import sys
import numpy as np
from rpsm_bridge.runtime.jit import compile_kernel

@compile_kernel
def add_square_root(value):
    return np.full(2, value + np.sqrt(value))

print(add_square_root(4.0), "numba.np.random.generator_methods" in sys.modules)
""")
    command = [sys.executable, tmp_path / "script.py"]
    outputs = [subprocess.check_output(command, text=True) for _ in range(2)]
    assert outputs == ["[6. 6.] True\n", "[6. 6.] False\n"]


def test_kernel_is_recompiled_if_a_module_that_it_imports_changes(tmp_path):
    (tmp_path / "script.py").write_text("""
import rpsm_bridge
from rpsm_bridge.runtime.jit import compile_kernel

rpsm_bridge.__path__.append(__file__.removesuffix("script.py"))
from rpsm_bridge.callee import get_constant

print(compile_kernel(lambda: get_constant())())
""")
    for constant in (1, 22):
        (tmp_path / "callee.py").write_text(f"""
from rpsm_bridge.runtime.jit import compile_kernel

@compile_kernel
def get_constant():
    return {constant}
""")
        assert int(subprocess.check_output([sys.executable, tmp_path / "script.py"])) == constant
