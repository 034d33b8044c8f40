"""A run in a few lines, for Python: as text, and as a table for a notebook."""

from collections.abc import Sequence
from pathlib import Path

import jinja2

from lowtune.launch.settings import show
from lowtune.profiles.runs import LaunchResult
from lowtune.reports import wording

# It has no colours of its own, so that it suits a notebook's theme.
_TABLE = """
{%- set left = "text-align:left;vertical-align:top" -%}
<table>
<tr>{% for title in ("Kernel", "Result", "Changes") %}<th style="{{ left }}">{{ title }}</th>{% endfor %}</tr>
{% for title, lines, changes in rows -%}
<tr><td style="{{ left }}"><code>{{ title }}</code></td>
<td style="{{ left }}">{% for line in lines %}<div>{{ line }}</div>{% endfor %}</td>
<td style="{{ left }}">{% if changes %}<code>{{ changes }}</code>{% endif %}</td></tr>
{% endfor -%}
</table>
{% for line in closing %}<p>{{ line }}</p>{% endfor %}
"""


def as_text(launches: Sequence[LaunchResult], report: Path) -> str:
    text = []
    for title, lines, changes in _rows(launches):
        text += [title, *(f"  {line}" for line in [lines[0], *[f"with {changes}"] * bool(changes), *lines[1:]])]
    return "\n".join([*text, *_closing(launches, report)])


def as_html(launches: Sequence[LaunchResult], report: Path) -> str:
    table: jinja2.Template = jinja2.Template(_TABLE, autoescape=True)
    return table.render(rows=_rows(launches), closing=_closing(launches, report))


def _rows(launches: Sequence[LaunchResult]) -> list[tuple[str, list[str], str]]:
    """For each launch that had a search: its title, its verdict and warnings, and its changes."""
    return [
        (
            f"{each.kernel} {wording.first_tensor(each)}".strip(),
            [
                wording.headline(each),
                *([f"fuses {', '.join(each.operators)}"] if each.operators else []),
                *(f"{cause.cause}: {cause.evidence}" for cause in each.diagnosis[:1]),
                *(f"warning: {text}" for text in each.warnings),
            ],
            show(each.changes) if each.changes else "",
        )
        for each in sorted(launches, key=lambda each: each.rank)
        if not (each.is_left or each.follows)
    ]


def _closing(launches: Sequence[LaunchResult], report: Path) -> list[str]:
    lines = []
    if followers := sum(bool(each.follows) for each in launches):
        lines += [f"Launches at other sizes, with no search of their own: {followers}"]
    if left := [each for each in launches if each.is_left]:
        lines += [f"Launches not tuned: {len(left)}, {left[0].reason}"]
    lines += [f"note: {notice}" for notice in dict.fromkeys(each for launch in launches for each in launch.notices)]
    if any(each.verdict == "shortlist" for each in launches):
        lines += ["An estimate is never applied. Make the same call on the target's GPU to check and time."]
    return [*lines, f"Report: {report}"]
