// Rows are added as the reader scrolls, since thousands at once would take seconds to lay out.
const ROWS_AT_ONCE = 200;
const collator = new Intl.Collator("en", { numeric: true });

/** Orders by a key. What has none goes last, whichever the direction. */
function byKey(keyOf, direction) {
  return (one, other) => {
    const [first, second] = [keyOf(one), keyOf(other)];
    if (first === null || second === null) return (first === null) - (second === null);
    return direction * (typeof first === "number" ? first - second : collator.compare(first, second));
  };
}

/** Calls `sort(column, direction)` when a heading is chosen. */
function onSort(table, sort) {
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => {
    heading.tabIndex = 0;
    heading.addEventListener("keydown", (event) => event.key === "Enter" && heading.click());
    heading.addEventListener("click", () => {
      const isAscending = heading.getAttribute("aria-sort") !== "ascending";
      headings.forEach((each) => each.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", isAscending ? "ascending" : "descending");
      sort(column, isAscending ? 1 : -1);
    });
  });
}

function makeSortable(table) {
  const body = table.tBodies[0];
  const keyOf = ({ dataset, textContent }) => ("key" in dataset ? (dataset.key ? Number(dataset.key) : null) : textContent.trim());
  onSort(table, (column, direction) => body.append(...[...body.rows].sort(byKey((row) => keyOf(row.cells[column]), direction))));
}

function textIn(tag, className, textContent) {
  return Object.assign(document.createElement(tag), { className, textContent });
}

/** A number is a trial's own, and `name=value` a whole value. Any other word may be part of a setting, a cause or a message. */
function matches(trial, word) {
  const settings = trial[1].map((each) => each.toLowerCase());
  if (/^#?\d+$/.test(word)) return trial[0] === Number(word.replace("#", ""));
  if (/=./.test(word)) return settings.includes(word);
  const [outcome, message] = trial.slice(-2);
  return [...settings, outcome, outcome.replaceAll(" ", "_"), message.toLowerCase()].some((text) => text.includes(word));
}

function drawTrials(card) {
  const [table, scroller, filter, count] = ["table", ".scroll", "input", "output"].map((name) => card.querySelector(name));
  const [headings, body, trials] = [[...table.tHead.rows[0].cells], table.tBodies[0], embedded(card)];
  const formats = headings.map(({ dataset: { digits = 0 } }) => new Intl.NumberFormat("en", { minimumFractionDigits: digits, maximumFractionDigits: digits }));
  let shown = trials;
  const glossary = new Map(Object.entries(JSON.parse(card.dataset.glossary)));
  const chip = (setting) => Object.assign(textIn("code", "chip", setting), { title: glossary.get(setting.split(/[.=]/)[0]) ?? "" });

  function addRow(trial) {
    const row = body.insertRow();
    headings.forEach((heading, column) => {
      const [cell, value] = [row.appendChild(textIn("td", heading.className, "")), trial[column]];
      if (Array.isArray(value)) {
        cell.append(...(value.length ? value.flatMap((each) => [chip(each), " "]) : [textIn("span", "quiet", "as shipped")]));
        if (trial.at(-1)) cell.append(textIn("div", "quiet", trial.at(-1)));
      } else if (typeof value === "string") {
        cell.append(textIn("span", value === "ok" ? "quiet" : "bad", value));
      } else if (value !== null) {
        cell.textContent = formats[column].format(value);
      }
    });
  }

  function addRows() {
    shown.slice(body.rows.length, body.rows.length + ROWS_AT_ONCE).forEach(addRow);
  }

  function show() {
    const words = filter.value.toLowerCase().replaceAll(/\btrial (?=\d)/g, "#").split(/[ ,]/).filter(Boolean);
    shown = trials.filter((trial) => words.every((word) => matches(trial, word)));
    count.textContent = shown.length < trials.length ? `${shown.length} of ${trials.length}` : trials.length;
    body.replaceChildren();
    scroller.scrollTop = 0;
    addRows();
  }

  function sort(column, direction) {
    trials.sort(byKey((trial) => trial[column], direction));
    show();
  }

  scroller.addEventListener("scroll", () => scroller.scrollTop + 3 * scroller.clientHeight > scroller.scrollHeight && addRows());
  filter.addEventListener("input", show);
  onSort(table, sort);
  sort(headings.findIndex((heading) => heading.hasAttribute("aria-sort")), 1);
}
