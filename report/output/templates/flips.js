// The flipped problems: listed a page at a time, with the responses drawn when a row is opened.

const ROWS_AT_ONCE = 10;
const PREVIEW_CHARACTERS = 160;

const searchable = (text) => text.toLowerCase().replace(/\s+/g, " ");

const marksOf = (side) => [
  element("span", { className: "mark" }, side.reason),
  ...(side.isCutOff && !side.reason.includes("cut off") ? [element("span", { className: "mark" }, "cut off")] : []),
];

// One wording's two responses, side by side.
function pairOf(trial, names, asText) {
  const sides = trial.sides.map((side, index) => {
    const heading = element("h4", {}, `${names[index]}: `, answerOf(side.answer), ...marksOf(side));
    const response = trial.texts ? asText(trial.texts[index]) : element("p", { className: "help" }, "To stay light, the page leaves this response out. The samples file has it.");
    const ending = side.isCutOff ? [element("p", { className: "notice" }, "Cut off here, at the token budget.")] : [];
    return element("div", {}, heading, response, ...ending);
  });
  return element("div", { className: "pair" }, ...sides);
}

async function startFlips() {
  const { questions, comparisons } = await data("flips");
  const [browser, chosen, search, raw, count, list, more] = ["browser", "comparison", "search", "raw", "count", "list", "more"].map((name) => byId(`flips-${name}`));
  const all = comparisons.flatMap((comparison, number) => comparison.rows.map((row, place) => ({ ...row, comparison, number, place })));
  const titleOf = (comparison) => `${comparison.model}, ${comparison.names[1]}`;
  const trialsOf = async (row) => (await data(`flips-${row.number}`))[row.place];
  const asText = (text) => (raw.checked ? element("pre", {}, text) : prose(text));
  let [matching, latest] = [[], 0];

  async function fill(details, row) {
    const [trials, menu, body] = [await trialsOf(row), element("select", { ariaLabel: "Wording" }), element("div")];
    offer(menu, trials.map((trial, number) => [number, `${trial.name}: ${trial.sides.map((side) => side.reason).join(" → ")}`]), row.shown);
    details.redraw = () => {
      const trial = trials[menu.selectedIndex];
      body.replaceChildren(...[trial.instruction, questions[row.question]].filter(Boolean).map(asText), pairOf(trial, row.comparison.names, asText));
    };
    menu.addEventListener("change", details.redraw);
    details.append(...(trials.length > 1 ? [element("div", { className: "controls" }, menu)] : []), body);
    details.redraw();
  }

  function rowOf(row) {
    const question = questions[row.question];
    const preview = question.length > PREVIEW_CHARACTERS ? `${question.slice(0, PREVIEW_CHARACTERS)}…` : question;
    const [before, after] = row.sides.map((side) => [answerOf(side.answer), ...marksOf(side)]);
    const which = comparisons.length > 1 ? `${titleOf(row.comparison)}: ` : "";
    const outcome = element("span", { className: "outcome" }, which, ...before, " → ", ...after, " The right answer is ", answerOf(row.gold), row.tally && `. ${row.tally}`, ".");
    const direction = element("b", { className: `tone ${row.direction === "gained" ? "helps" : "hurts"}` }, row.direction);
    const details = element("details", { className: "flip" }, element("summary", {}, direction, ` Problem ${row.id}: `, prose(preview, true), outcome));
    details.addEventListener("toggle", () => fill(details, row), { once: true });
    return details;
  }

  // Returns the first of the new rows.
  function showMore() {
    const rows = matching.slice(list.children.length, list.children.length + ROWS_AT_ONCE).map(rowOf);
    list.append(...rows);
    more.hidden = list.children.length === matching.length;
    count.textContent = matching.length ? `Showing ${list.children.length} of ${matching.length} flipped problems.` : "No flipped problem matches.";
    return rows[0];
  }

  async function textOf(row) {
    const responses = (await trialsOf(row)).flatMap((trial) => trial.texts ?? []);
    return searchable([row.id, questions[row.question], ...responses].join("\n"));
  }

  async function filter() {
    const [request, direction, needle] = [++latest, address.get("show"), searchable(address.get("search")?.trim() ?? "")];
    const rows = all.filter((row) => [0, row.number + 1].includes(chosen.selectedIndex) && [undefined, row.direction].includes(direction));
    for (const row of needle ? rows : []) row.text ??= await textOf(row);
    if (request !== latest) return;
    matching = rows.filter((row) => !needle || row.text.includes(needle));
    list.replaceChildren();
    showMore();
  }

  function followAddress() {
    const tally = (comparison, direction) => `${comparison.rows.filter((row) => row.direction === direction).length} ${direction}`;
    const options = comparisons.map((one) => [titleOf(one), `${titleOf(one)}: ${tally(one, "gained")}, ${tally(one, "lost")}`]);
    offer(chosen, [["", "All comparisons"], ...options], address.get("comparison"));
    search.value = address.get("search") ?? "";
    raw.checked = Boolean(address.get("raw"));
    for (const radio of browser.querySelectorAll("[name=direction]")) radio.checked = radio.value === (address.get("show") ?? "");
    return filter();
  }

  browser.hidden = false;
  browser.firstElementChild.addEventListener("input", ({ target }) => {
    const show = browser.querySelector("[name=direction]:checked")?.value;
    address.set({ comparison: chosen.value, search: search.value, show, raw: raw.checked ? "yes" : "" }, browser);
    if (target === raw) for (const row of list.children) row.redraw?.();
    else filter();
  });
  more.addEventListener("click", () => showMore().querySelector("summary").focus());
  await address.follow(followAddress);
}

if (byId("flips-browser")) startFlips();
