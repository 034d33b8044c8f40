// A picture's units are about a pixel on a laptop.
const PICTURE_WIDTH = 576;
const WIDEST_CELL = 24;
// Room for a number of two digits.
const NARROWEST_BLOCK = 18;
// Far apart for neighbouring warps.
const WARP_HUES = [217, 150, 35, 285, 185, 350, 85, 250];

function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  return element;
}

/** For each element: who holds it, the number to write on it, and its colour. */
function cellsOf({ warps, lanes, banks }) {
  if (banks) {
    const last = Math.max(1, ...banks.flat());
    return banks.map((row) => row.map((bank) => ({ holder: `bank ${bank}`, number: bank, hue: WARP_HUES[0], depth: (0.6 * bank) / last, isFirst: !bank })));
  }
  const last = Math.max(1, ...lanes.flat());
  return lanes.map((row, y) =>
    row.map((lane, x) => {
      const warp = warps[y]?.[x] ?? 0;
      return { holder: `warp ${warp}, lane ${lane}`, number: lane, hue: WARP_HUES[warp % WARP_HUES.length], depth: (0.35 * lane) / last, isFirst: !warp && !lane };
    }),
  );
}

/** Where neighbours have different holders, only as many columns as leave room for the numbers. */
function legible(cells) {
  const isAlone = (row, x) => row[x - 1]?.holder !== row[x].holder && row[x + 1]?.holder !== row[x].holder;
  const hasLone = cells.some((row) => row.some((_, x) => isAlone(row, x)));
  return hasLone ? cells.map((row) => row.slice(0, PICTURE_WIDTH / NARROWEST_BLOCK)) : cells;
}

/** Neighbours in a row that have one holder are drawn as one block. */
async function drawPicture(element) {
  const cells = legible(cellsOf(await unpack(element)));
  const width = Math.min(WIDEST_CELL, PICTURE_WIDTH / (cells[0]?.length || 1));
  const height = cells.length > 8 ? 13 : 18;
  const picture = shape("svg", { viewBox: `0 0 ${PICTURE_WIDTH} ${height * cells.length}`, role: "img" });
  cells.forEach((row, y) => {
    for (let start = 0, end = 0; start < row.length; start = end) {
      const { holder, number, hue, depth, isFirst } = row[start];
      while (row[end]?.holder === holder) end++;
      const columns = end - start > 1 ? `columns ${start} to ${end - 1}` : `column ${start}`;
      const place = { x: start * width, y: y * height, width: (end - start) * width, height };
      const paint = { style: `--hue:${hue};--depth:${depth}`, class: isFirst ? "first" : "" };
      const label = shape("text", { x: place.x + place.width / 2, y: place.y + height / 2 });
      label.textContent = number;
      picture.append(shape("rect", { ...place, ...paint, "data-about": `row ${y}, ${columns}: ${holder}` }), label);
    }
  });
  const readout = element.parentElement.querySelector("output");
  picture.addEventListener("pointerover", (event) => (readout.textContent = event.target.dataset.about ?? ""));
  picture.addEventListener("pointerleave", () => (readout.textContent = ""));
  element.append(picture);
}
