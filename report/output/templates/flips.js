// The flipped problems: listed a page at a time, with the responses drawn when a row is opened.

const ROWS_AT_ONCE = 25;
const PREVIEW_CHARACTERS = 160;

async function startFlips() {
  const { questions, comparisons } = await data("flips");
  const [browser, chosen, search, count, list, more] = ["browser", "comparison", "search", "count", "list", "more"].map((name) => byId(`flips-${name}`));
  const searchable = (text) => text.toLowerCase().replace(/\s+/g, " ");
  const haystack = questions.map(searchable);
  const all = comparisons.flatMap((comparison, number) => comparison.rows.map((row, place) => ({ ...row, comparison, number, place })));
  const titleOf = (comparison) => `${comparison.model}, ${comparison.labels[1]}`;
  let matching = [];

  const marksOf = (side) => [
    element("span", { className: "mark" }, side.reason),
    ...(side.isCutOff && !side.reason.includes("cut off") ? [element("span", { className: "mark" }, "cut off")] : []),
  ];

  async function fill(details, row) {
    const responses = (await data(`flips-${row.number}`))[row.place];
    const sides = row.sides.map((side, index) => {
      const heading = element("h4", {}, `${row.comparison.labels[index]}: `, answerOf(side.answer), ...marksOf(side));
      const ending = side.isCutOff ? [element("p", { className: "notice" }, "Cut off here, at the token budget.")] : [];
      return element("div", {}, heading, prose(responses[index]), ...ending);
    });
    details.append(prose(questions[row.question]), element("div", { className: "pair" }, ...sides));
  }

  function rowOf(row) {
    const question = questions[row.question];
    const preview = question.length > PREVIEW_CHARACTERS ? `${question.slice(0, PREVIEW_CHARACTERS)}…` : question;
    const [before, after] = row.sides.map((side) => [answerOf(side.answer), ...marksOf(side)]);
    const outcome = element("span", { className: "outcome" }, `${titleOf(row.comparison)}: `, ...before, " → ", ...after, " (gold ", answerOf(row.gold), ")");
    const direction = element("b", { className: `tone ${row.direction === "gained" ? "helps" : "hurts"}` }, row.direction);
    const details = element("details", { className: "flip" }, element("summary", {}, direction, ` ${row.id}: `, prose(preview, true), outcome));
    details.addEventListener("toggle", () => fill(details, row), { once: true });
    return details;
  }

  function showMore() {
    list.append(...matching.slice(list.children.length, list.children.length + ROWS_AT_ONCE).map(rowOf));
    more.hidden = list.children.length === matching.length;
    count.textContent = matching.length
      ? `Showing ${list.children.length} of ${matching.length} flipped problems.`
      : "No flipped problem matches.";
  }

  function filter() {
    const direction = browser.querySelector("[name=direction]:checked").value;
    const needle = searchable(search.value.trim());
    matching = all.filter(
      (row) =>
        [0, row.number + 1].includes(chosen.selectedIndex) &&
        ["all", row.direction].includes(direction) &&
        (haystack[row.question].includes(needle) || row.id.toLowerCase().includes(needle)),
    );
    list.replaceChildren();
    showMore();
  }

  const tally = (comparison, direction) => comparison.rows.filter((row) => row.direction === direction).length;
  offer(chosen, ["All comparisons", ...comparisons.map((c) => `${titleOf(c)}: ${tally(c, "gained")} gained, ${tally(c, "lost")} lost`)]);
  browser.hidden = false;
  browser.addEventListener("input", filter);
  more.addEventListener("click", showMore);
  filter();
}

if (byId("flips-browser")) startFlips();
