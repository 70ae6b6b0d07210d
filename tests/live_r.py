"""Run R in a subprocess, as an independent reference."""

import json
import subprocess
import tempfile
from pathlib import Path

import pandas as pd

from rpsm_bridge.bridge.locate import locate_r_home


def run_r(code, **inputs):
    """Run `code` with the inputs as R variables, and return its last value through JSON."""
    serializable_inputs = {
        name: value.to_dict("list") if isinstance(value, pd.DataFrame) else value
        for name, value in inputs.items()
    }
    frames = [name for name, value in inputs.items() if isinstance(value, pd.DataFrame)]
    with tempfile.TemporaryDirectory() as directory:
        text = json.dumps(serializable_inputs, default=lambda array: array.tolist())
        Path(directory, "in.json").write_text(text.replace("NaN", "null"))
        Path(directory, "run.R").write_text(
            "list2env(jsonlite::fromJSON('in.json', simplifyDataFrame = FALSE), globalenv())\n"
            + "".join(f"{name} <- as.data.frame({name}, check.names = FALSE)\n" for name in frames)
            + f".result <- {{\n{code}\n}}\n"
            + "jsonlite::write_json(.result, 'out.json', digits = I(17), auto_unbox = TRUE, "
            + "dataframe = 'columns', na = 'null')\n"
        )
        command = [locate_r_home() / "bin" / "Rscript", "--vanilla", "run.R"]
        completed_process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
        assert completed_process.returncode == 0, completed_process.stderr
        return json.loads(Path(directory, "out.json").read_text())
