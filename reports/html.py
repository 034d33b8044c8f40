"""The report: one HTML file that needs no network."""

import html
import itertools

import jinja2
import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from lowtune.reports import wording
from lowtune.reports.run import LaunchResult, Run

BLUE, GREY = "#1f63c6", "#8a93a0"


def render(run: Run) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lowtune.reports", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    template = environment.get_template("report.html.j2")
    return template.render(run=run, wording=wording, history_chart=_history_chart, plotly=get_plotlyjs())


def _history_chart(result: LaunchResult) -> str:
    trials = [trial for trial in result.history if trial.cost is not None]
    numbers, costs = [trial.number for trial in trials], [trial.cost or 0 for trial in trials]
    # Plotly reads tags in labels.
    labels = [
        "<br>".join(html.escape(f"{name}={value}") for name, value in trial.changes.items()) or "as shipped"
        for trial in trials
    ]
    best = list(itertools.accumulate(costs, min))
    figure = go.Figure(
        [
            go.Scatter(x=numbers, y=costs, text=labels, name="trial", mode="markers", marker_color=GREY),
            go.Scatter(x=numbers, y=best, name="best so far", mode="lines", line={"color": BLUE, "shape": "hv"}),
        ]
    )
    quantity = "estimated score" if result.evidence == "estimated" else f"{result.evidence} time"
    figure.update_layout(
        template="simple_white",
        height=320,
        margin={"l": 60, "r": 10, "t": 10, "b": 45},
        xaxis_title="trial",
        yaxis={"title": f"{quantity} (as shipped = 1)", "type": "log"},
    )
    return str(figure.to_html(full_html=False, include_plotlyjs=False, config={"displayModeBar": False}))
