// Sorting, copying, saving, folding and printing.

const FORMATS = { csv: "CSV", md: "Markdown", tex: "LaTeX" };

function tell(message) {
  byId("status").textContent = message;
  setTimeout(() => (byId("status").textContent = ""), 2500);
}

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    tell("Copied.");
  } catch {
    tell("The browser does not allow copying here.");
  }
}

const save = (name, href) => element("a", { download: name, href }).click();

// A first click sorts, a second reverses, and a third restores the report's order.
function sortBy(header, original) {
  const isNumeric = header.classList.contains("number");
  const states = isNumeric ? [null, "descending", "ascending"] : [null, "ascending", "descending"];
  const state = states[(states.indexOf(header.getAttribute("aria-sort")) + 1) % states.length];
  const key = (row) => {
    const cell = row.cells[header.cellIndex];
    return isNumeric ? parseFloat(cell.dataset.value) : cell.textContent;
  };
  const isBlank = (value) => value === "" || Number.isNaN(value);
  const compare = (first, second) => {
    const [a, b] = [key(first), key(second)];
    if (isBlank(a) || isBlank(b)) return isBlank(a) - isBlank(b);
    const order = isNumeric ? a - b : a.localeCompare(b, "en", { numeric: true });
    return state === "descending" ? -order : order;
  };
  header.closest("table").tBodies[0].append(...(state ? [...original].sort(compare) : original));
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  if (state) header.setAttribute("aria-sort", state);
}

document.querySelectorAll(".table").forEach((block, number) => {
  const original = [...block.querySelector("tbody").rows];
  for (const header of block.querySelectorAll("th:not([data-fixed])")) {
    header.replaceChildren(button(header.textContent, () => sortBy(header, original)));
  }
  const format = element("select", { ariaLabel: "Format" }, ...Object.entries(FORMATS).map(([suffix, name]) => new Option(name, suffix)));
  const text = async () => (await data("tables"))[number][format.value];
  const name = block.querySelector("h3").textContent.toLowerCase().replace(/[^a-z0-9]+/g, "-").slice(0, 60);
  const tools = element("div", { className: "tools" }, format);
  tools.append(button("Copy", async () => copy(await text())));
  tools.append(button("Save", async () => save(`${name}.${format.value}`, URL.createObjectURL(new Blob([await text()])))));
  if (block.querySelector(".wide")) {
    const toggle = button("All columns", () => (toggle.ariaPressed = block.classList.toggle("all-columns")));
    tools.append(Object.assign(toggle, { className: "narrow", ariaPressed: false }));
  }
  block.append(tools);
});

for (const figure of document.querySelectorAll("figure")) {
  const enlarge = button("Full size", () => (enlarge.ariaPressed = figure.classList.toggle("full-size")));
  Object.assign(enlarge, { className: "narrow", ariaPressed: false });
  const download = button("Save chart", () => save(`${figure.dataset.name}.svg`, figure.querySelector("img").src));
  figure.append(element("div", { className: "tools" }, download, enlarge));
}

for (const passage of document.querySelectorAll(".passage")) {
  const text = passage.lastElementChild.textContent;
  passage.append(element("div", { className: "tools" }, button("Copy", () => copy(text))));
}

function reveal() {
  const target = byId(location.hash.slice(1));
  const fold = target?.closest("details");
  if (fold) Object.assign(fold, { open: true }).scrollIntoView();
}
addEventListener("hashchange", reveal);
reveal();

let openedForPrinting = [];
addEventListener("beforeprint", () => {
  openedForPrinting = [...document.querySelectorAll(".of-model:not([open])")];
  for (const fold of openedForPrinting) fold.open = true;
});
addEventListener("afterprint", () => {
  for (const fold of openedForPrinting) fold.open = false;
});
