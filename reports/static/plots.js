/** Draws a figure in the colours of the present theme. */
function drawPlot(element) {
  const theme = getComputedStyle(element);
  const look = (name) => theme.getPropertyValue(name).trim();
  const figure = embedded(element, (key, value) => (key === "color" ? look(value) : value));
  const axis = { gridcolor: look("--rule"), zeroline: false, automargin: true, title: { standoff: 8, font: { size: 11.5 } } };
  const layout = {
    font: { family: look("--sans"), size: 11, color: look("--quiet") },
    paper_bgcolor: look("--card"),
    plot_bgcolor: look("--card"),
    margin: { l: 48, r: 8, t: 26, b: 38 },
    showlegend: true,
    legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
    hovermode: "closest",
    hoverlabel: { align: "left", bgcolor: look("--card"), bordercolor: look("--stock"), font: { color: look("--ink"), size: 12 } },
    template: { layout: { xaxis: axis, yaxis: axis } },
    ...figure.layout,
  };
  return Plotly.react(element, figure.data, layout, { displayModeBar: false, responsive: true });
}

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  document.querySelectorAll(".js-plotly-plot").forEach(drawPlot);
});
