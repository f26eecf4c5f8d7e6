const board = document.getElementById("board");
const filters = document.getElementById("filters");
const headings = [...board.tHead.rows[1].cells];
const rows = [...board.tBodies[0].rows];

// The best first, and the reverse on a second click. A method without a score stays at the bottom.
function sortBy(heading) {
  const place = headings.indexOf(heading);
  const before = heading.getAttribute("aria-sort");
  const descends = before ? before === "ascending" : heading.dataset.better === "higher";
  headings.forEach((each) => each.removeAttribute("aria-sort"));
  heading.setAttribute("aria-sort", descends ? "descending" : "ascending");

  const value = (row) => Number(row.cells[place].dataset.value);
  const byName = (a, b) => a.cells[0].textContent.localeCompare(b.cells[0].textContent);
  const order = place === 0 ? byName : (a, b) => value(a) - value(b);
  const scored = rows.filter((row) => place === 0 || !Number.isNaN(value(row)));
  scored.sort((a, b) => (descends ? order(b, a) : order(a, b)));
  board.tBodies[0].append(...scored, ...rows.filter((row) => !scored.includes(row)));
}

// A row is shown if it has a score for a chosen use, and its name holds one of the words.
function filter() {
  const uses = [...filters.querySelectorAll(":checked")].map((box) => box.value);
  const words = document.getElementById("search").value.toLowerCase().match(/[^\s,]+/g) ?? [""];
  board.querySelectorAll("[data-use]").forEach((cell) => (cell.hidden = !uses.includes(cell.dataset.use)));
  for (const row of rows) {
    const name = row.cells[0].textContent.toLowerCase();
    row.hidden = !words.some((word) => name.includes(word)) || !row.querySelector("[data-value]:not([hidden])");
  }
}

headings.forEach((heading) => heading.addEventListener("click", () => sortBy(heading)));
filters.addEventListener("input", filter);
filters.addEventListener("submit", (event) => event.preventDefault());
filter();
