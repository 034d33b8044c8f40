const DRAWERS = { plot: drawPlot, trials: drawTrials, picture: drawPicture };

/** What is folded away waits until it is opened. */
function drawUnfolded() {
  for (const element of document.querySelectorAll("[data-draw]:not(details:not([open]) *)")) {
    const draw = DRAWERS[element.dataset.draw];
    delete element.dataset.draw;
    draw(element);
  }
}

async function copy(button) {
  const label = (button.dataset.label ??= button.textContent);
  try {
    await navigator.clipboard.writeText(button.dataset.copy ?? document.getElementById(button.dataset.copyFrom).textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "The browser refused";
  }
  setTimeout(() => (button.textContent = label), 1500);
}

async function downloadTrials({ currentTarget }) {
  const href = URL.createObjectURL(new Blob([await unpack(currentTarget)], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "trials.csv" }).click();
}

document.querySelectorAll("table.sortable").forEach(makeSortable);
document.querySelectorAll("[data-copy], [data-copy-from]").forEach((button) => button.addEventListener("click", () => copy(button)));
document.getElementById("download")?.addEventListener("click", downloadTrials);
document.addEventListener("toggle", drawUnfolded, true);
drawUnfolded();
