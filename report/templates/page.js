"use strict";

// Cells with nothing to sort by go last, whichever the direction.
function sortBy(table, header) {
  const isNumeric = header.classList.contains("number");
  const current = header.getAttribute("aria-sort");
  const descending = current ? current === "ascending" : isNumeric;
  const key = (row) => {
    const cell = row.cells[header.cellIndex];
    return isNumeric ? parseFloat(cell.dataset.value) : cell.textContent;
  };
  const isBlank = (value) => value === "" || Number.isNaN(value);
  const rows = [...table.tBodies[0].rows].sort((first, second) => {
    const [a, b] = [key(first), key(second)];
    if (isBlank(a) || isBlank(b)) return isBlank(a) - isBlank(b);
    const order = isNumeric ? a - b : a.localeCompare(b, "en", { numeric: true });
    return descending ? -order : order;
  });
  table.tBodies[0].append(...rows);
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", descending ? "descending" : "ascending");
}

for (const header of document.querySelectorAll(".sortable th:not([data-fixed])")) {
  const button = document.createElement("button");
  button.append(...header.childNodes);
  header.append(button);
  header.addEventListener("click", () => sortBy(header.closest("table"), header));
}
