"""Calls of R in a child process, which Ctrl-C can terminate in the middle of compiled code."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from rpsm_bridge.bridge import session
from rpsm_bridge.errors import BridgeError


def call_r(function: str, *arguments: Any) -> Any:
    """Return what `session.call_r` returns, from a new process."""
    # The directory also contains R's temporary files, which a killed process cannot delete.
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "request").write_bytes(pickle.dumps((function, arguments)))
        with subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, directory],
            stdin=subprocess.PIPE,
            env=os.environ | {"TMPDIR": directory, "PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # The parent reports Ctrl-C.
        ) as process:
            try:
                exit_code = process.wait()
            finally:
                if process.poll() is None:
                    # The group includes rpy2's Rscript, which also writes to `directory`.
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
        if exit_code:
            raise BridgeError(
                f"The R process ended with exit code {exit_code}. If it ran out of memory, add a "
                "caliper or exact strata; otherwise run `rpsm doctor`."
            )
        return session.unpack_response(pickle.loads(Path(directory, "response").read_bytes()))


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # Returns when the parent's end of the pipe closes.
    os._exit(1)


def _serve_request(directory: Path) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    function, arguments = pickle.loads((directory / "request").read_bytes())
    try:
        response = session.evaluate_call(function, arguments)
    except BridgeError as error:
        response = [], [], [str(error)]
    (directory / "response").write_bytes(pickle.dumps(response))


if __name__ == "__main__":
    _serve_request(Path(sys.argv[1]))
