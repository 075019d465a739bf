"""Renders self-contained HTML pages, whose content security policy allows only their own inline scripts."""

import base64
import functools
import gzip
import hashlib
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import orjson

_WEB_DIRECTORY = Path(__file__).with_name("web")
MAP_SCRIPTS = ("elements.js", "flight.js", "site_layers.js", "map.js", "inspector.js", "player.js")


def to_json(document: object) -> bytes:
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)


def render_page(template: str, scripts: Sequence[str], data: object, plots: bool = True, **context: Any) -> str:
    """Render a template to HTML.

    Args:
        template: A file name in `web/`.
        scripts: File names in `web/`, concatenated in order into one JavaScript module.
        data: A JSON document for the scripts. It is embedded as gzip and base64, so its text cannot close the element.
        plots: Whether to embed plotly.js. A page without it is the live view, which may connect to its own server.
        **context: The template's variables.
    """
    script = "\n".join((_WEB_DIRECTORY / name).read_text(encoding="utf-8") for name in scripts)
    plotly, plotly_hash = _load_plotly() if plots else ("", "")
    content_security_policy = (
        f"default-src 'none'; script-src {_hash_script(script.encode())} {plotly_hash}; style-src 'unsafe-inline'; "
        f"img-src data: blob:; base-uri 'none'; form-action 'none'; connect-src '{'none' if plots else 'self'}'"
    )
    page = _load_templates().get_template(template)
    return page.render(
        script=script,
        plotly=plotly,
        data=_compress_to_base64(to_json(data)),
        content_security_policy=content_security_policy,
        **context,
    )


def _compress_to_base64(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, 5, mtime=0)).decode()


def _hash_script(script: bytes) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script).digest()).decode()}'"


@functools.cache
def _load_plotly() -> tuple[str, str]:
    script = (resources.files("plotly") / "package_data" / "plotly.min.js").read_bytes()
    return _compress_to_base64(script), _hash_script(script)


def _format_number(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


@functools.cache
def _load_templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_WEB_DIRECTORY),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_number"] = _format_number
    return environment
