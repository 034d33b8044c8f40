"""The report: one HTML file that needs no network."""

import base64
import functools
import gzip
import hashlib
from importlib import resources

import jinja2
import pydantic_core
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from lowtune.profiles.records import AT_LIMIT
from lowtune.profiles.runs import Run
from lowtune.reports import (
    commands,
    comparison,
    diff,
    editing,
    importance,
    plots,
    quantities,
    sides,
    source,
    totals,
    trial_table,
    wording,
)

# With more launches than this, each one's details are folded, and drawn when they are opened.
MAX_UNFOLDED = 3
# Lines of diff in a whole report, and the least and the most for one diff.
DIFF_LINES, MIN_DIFF_LINES, MAX_DIFF_LINES = 12_000, 100, 2_000
STYLES = ("theme.css", "page.css", "overview.css", "code.css")
SCRIPTS = ("unpack.js", "plots.js", "tables.js", "pictures.js", "page.js")


def render(run: Run, table_digest: str = "") -> str:
    every = totals.with_timed_shares(run.launches)
    launches = totals.by_time_saved([launch for launch in every if not (launch.is_left or launch.follows)])
    left = sorted((launch for launch in every if launch.is_left), key=lambda launch: launch.rank)
    followers = sorted((launch for launch in every if launch.follows), key=lambda launch: launch.rank)
    with_plots = any(launch.history or launch.roofline for launch in launches)
    diffs = 2 * sum(bool(launch.tuned.anatomy) for launch in launches)
    data = {"run": run, "launches": launches, "left": left, "followers": followers, "table_digest": table_digest}
    return _page("report.html.j2", with_plots, len(launches), diffs, **data)


def render_comparison(first: Run, second: Run, names: tuple[str, str]) -> str:
    pairing = comparison.pair_launches(first, second)
    count = len(pairing.pairs)
    return _page("comparison.html.j2", False, count, 2 * count, runs=(first, second), names=names, pairing=pairing)


def _page(template: str, with_plots: bool, sections: int, diffs: int, **data: object) -> str:
    sources = scripts(with_plots)
    return (
        _environment()
        .get_template(template)
        .render(
            style=style(),
            scripts=sources,
            content_policy=Markup(content_policy(sources)),
            is_unfolded=sections <= MAX_UNFOLDED,
            diff_room=max(MIN_DIFF_LINES, min(MAX_DIFF_LINES, DIFF_LINES // max(diffs, 1))),
            **data,
        )
    )


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lowtune.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    modules = (commands, comparison, diff, editing, importance, plots, sides, source, totals, trial_table, wording)
    environment.globals.update({module.__name__.rpartition(".")[2]: module for module in modules}, AT_LIMIT=AT_LIMIT)
    numbers = (quantities.duration, quantities.energy, quantities.factor, quantities.plain)
    others = (quantities.typeset, quantities.capitalised, quantities.with_code, as_json, packed)
    environment.filters.update({function.__name__: function for function in (*numbers, *others)})
    return environment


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
