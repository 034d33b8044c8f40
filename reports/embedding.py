"""Puts scripts and data inside the page."""

import base64
import gzip
import hashlib
from importlib import resources

import pydantic_core
from markupsafe import Markup
from plotly.offline import get_plotlyjs

STYLES = ("theme.css", "page.css", "overview.css", "code.css")
SCRIPTS = ("unpack.js", "plots.js", "tables.js", "pictures.js", "page.js")


def style() -> Markup:
    return _static(STYLES)


def scripts(with_plots: bool) -> list[Markup]:
    # A browser reads every line ending as a newline before it takes a script's hash.
    plotly = [Markup(get_plotlyjs().replace("\r\n", "\n"))] if with_plots else []
    return [*plotly, _static(SCRIPTS)]


def content_policy(allowed: list[Markup]) -> str:
    """Nothing is fetched, and only these scripts run. Plotly sets styles inline."""
    digests = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in allowed)
    sources = " ".join(f"'sha256-{digest}'" for digest in digests)
    rules = ["default-src 'none'", f"script-src {sources}", "style-src 'unsafe-inline'", "img-src data:"]
    return "; ".join([*rules, "base-uri 'none'", "form-action 'none'"])


def as_json(data: object) -> Markup:
    """Safe inside a script element, which only a `<` could end."""
    return Markup(pydantic_core.to_json(data, inf_nan_mode="null").decode().replace("<", r"\u003c"))


def packed(data: object) -> str:
    """For what is large and not needed at once. `unpack` in the page undoes it."""
    text = pydantic_core.to_json(data, inf_nan_mode="null")
    return base64.b64encode(gzip.compress(text, compresslevel=6, mtime=0)).decode()


def _static(names: tuple[str, ...]) -> Markup:
    folder = resources.files("lowtune.reports") / "static"
    return Markup("\n".join((folder / name).read_text(encoding="utf-8") for name in names))
