"""Sphinx configuration: the README and the manual, with a generated API and command reference.

Build from the repository's root with `sphinx-build -W -c docs/site . build/site`.
"""

import inspect
import re
import shutil
from pathlib import Path

import typer.cli
import typer.main

import askwood
from askwood.cli.main import make_app

project = html_title = "askwood"
release = askwood.__version__
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/site/*.md"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
default_role = "code"
myst_heading_anchors = 3
autodoc_typehints = "none"
napoleon_use_ivar = True
strip_signature_backslash = True  # keeps the trailing underscore of fitted attributes


def generate_navigation(readme: str) -> str:
    """Return a table of contents in the order in which the README first links to each page."""
    manual = readme[readme.index("## Manual") :]
    pages = dict.fromkeys(re.findall(r"\]\(([\w/-]+)\.md\)", manual))
    return "\n".join(["```{toctree}", ":hidden:", *pages, "docs/site/api", "docs/site/cli", "```"])


def generate_api_reference() -> str:
    sections = []
    for name in sorted(askwood.__all__, key=str.casefold):
        directive = f".. autofunction:: askwood.{name}"
        if inspect.isclass(getattr(askwood, name)):
            inherited = "BaseEstimator, _MetadataRequester, BaseException"
            options = f"   :members:\n   :inherited-members: {inherited}"
            directive = f".. autoclass:: askwood.{name}\n{options}"
        sections.append(f"## {name}\n\n```{{eval-rst}}\n{directive}\n```")
    return "\n\n".join(sections)


def generate_cli_reference() -> str:
    command = typer.main.get_command(make_app())
    page = typer.cli.get_docs_for_click(obj=command, ctx=typer.Context(command), name="askwood")
    return page.partition("\n")[2]  # without its own title


def append_generated_text(app, page_name: str, source: list[str]) -> None:
    generators = {
        "README": lambda: generate_navigation(source[0]),
        "docs/site/api": generate_api_reference,
        "docs/site/cli": generate_cli_reference,
    }
    if page_name in generators:
        source[0] += "\n\n" + generators[page_name]()


def skip_inherited_from_sklearn(app, kind, name, member, skip: bool, options) -> bool:
    """Leave out scikit-learn's own methods, whose docstrings link into its manual."""
    return skip or str(getattr(member, "__module__", "")).startswith("sklearn")


def copy_images(app, error: Exception | None) -> None:
    """Copy the images that raw HTML in the README refers to, which Sphinx does not see."""
    images = Path("docs/images")
    shutil.copytree(app.srcdir / images, app.outdir / images, dirs_exist_ok=True)


def setup(app) -> None:
    app.connect("source-read", append_generated_text)
    app.connect("autodoc-skip-member", skip_inherited_from_sklearn)
    app.connect("build-finished", copy_images)
