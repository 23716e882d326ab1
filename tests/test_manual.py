"""The manual's examples run, its links lead somewhere, and its reference is complete."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import askwood
from askwood.cli.main import COMMANDS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.filterwarnings("ignore::askwood.Notice")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_run_in_order(page, cli, examples, tmp_path, monkeypatch):
    """Blocks fenced as `py` or `console` need things of the reader's own, and are not run."""
    shutil.copytree(examples, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            program, *arguments = shlex.split(line, comments=True) or [""]
            if program == "askwood":
                run = cli(*arguments)
                assert run.code == 0, f"{line}\n{run.err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files(page):
    links = re.findall(r'(?:\]\(|src=")([\w./-]+\.\w+)[#)"]', page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_reference_names_everything_and_the_readme_every_page():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    public = [*askwood.__all__, *(f"askwood {name}" for name in COMMANDS)]
    assert [name for name in public if f"`{name}" not in reference] == []
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
