"""Renders a Jinja template as a self-contained page whose Content Security Policy blocks requests.

Paths are relative to the package root. Templates extend "visualization/page.html" and can call:

- `style(*files)`: CSS files, inlined.
- `script(*files)`: JavaScript files, joined into one module. No other script can run, and
  neither can handlers in attributes such as `onclick`.
- `data(id, value)`: JSON, read with `JSON.parse(document.getElementById(id).textContent)`.
"""

import base64
import hashlib
import json
from functools import cache
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

POLICY = (
    "default-src 'none'; script-src {scripts}; style-src 'unsafe-inline'; img-src data:; "
    "font-src data:; base-uri 'none'; form-action 'none'"
)
POLICY_PLACEHOLDER = "<meta data-policy>"  # escaped text holds no "<", so it cannot imitate this


def render_page(template: str, /, **context: Any) -> str:
    """Render an HTML page. Text in `context` is escaped; wrap trusted markup in `Markup`."""
    hashes = []

    def render_script(*files: str) -> Markup:
        code = _read_assets(files)
        hashes.append(
            f"'sha256-{base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()}'"
        )
        return Markup(f'<script type="module">{code}</script>')

    page = _get_environment().get_template(template).render(context, script=render_script)
    policy = POLICY.format(scripts=" ".join(hashes) or "'none'")
    meta = f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
    return page.replace(POLICY_PLACEHOLDER, meta, 1)


@cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("askwood", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(style=_render_style, data=_render_json)
    return environment


def _read_assets(files: tuple[str, ...]) -> str:
    package = resources.files("askwood")
    return "\n".join(package.joinpath(name).read_text("utf-8") for name in files)


def _render_style(*files: str) -> Markup:
    return Markup(f"<style>{_read_assets(files)}</style>")


def _render_json(name: str, value: Any) -> Markup:
    text = json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return Markup('<script type="application/json" id="{}">{}</script>').format(name, Markup(text))
