"""The manual's examples run as written, and its links resolve."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from rpsm_bridge import Study, run
from rpsm_bridge.bridge.locate import locate_r_home
from rpsm_bridge.experiments.demo import write_demo
from rpsm_bridge.study.file import read_study_file

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", PROJECT / "CONTRIBUTING.md", *sorted(PROJECT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```(python|r|sh|yaml)(?: (\S+))?\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def demo_result(tmp_path_factory):
    return run(Study.from_yaml(write_demo(tmp_path_factory.mktemp("demo"))))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, demo_result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if not page.name.startswith("tutorial"):  # The tutorials create their own files.
        write_demo(Path("rpsm-demo"))
        demo_result.save("rpsm-demo/result", report=False)
    namespace, r_code = {}, ""
    for language, file, code in EXAMPLE.findall(page.read_text()):
        if file:
            Path(file).write_text(code)
        elif language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "yaml":
            Path("settings.yaml").write_text(code)
            Study.from_yaml("rpsm-demo/study.yaml").replace(**read_study_file("settings.yaml"))
        elif language == "sh":
            for program, *arguments in map(shlex.split, code.splitlines()):
                subprocess.run([Path(sys.executable).with_name(program), *arguments], check=True)
        else:
            r_code += code
    if r_code:
        Path("page.R").write_text(f"options(warn = 2)\n{r_code}")
        subprocess.run([locate_r_home() / "bin" / "Rscript", "--vanilla", "page.R"], check=True)


def test_links_resolve_to_pages_and_headings():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.is_file(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", file.read_text().lower(), re.MULTILINE)
                anchors = [
                    re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings
                ]
                assert anchor in anchors, f"{page.name}: {target}#{anchor}"
