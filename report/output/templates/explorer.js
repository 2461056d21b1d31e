// One head's attention over one prompt, as a curve and as shaded text.

function fromHalfPrecision(bits) {
  const [exponent, fraction] = [(bits >> 10) & 31, bits & 1023];
  if (exponent === 31) return null;
  return exponent ? (1 + fraction / 1024) * 2 ** (exponent - 15) : fraction * 2 ** -24;
}

function weightsOf(prompt, head) {
  const bytes = new DataView(bytesOf(prompt.weights).buffer);
  const count = prompt.tokens.length;
  return prompt.tokens.map((_, at) => fromHalfPrecision(bytes.getUint16(2 * (head * count + at), true)));
}

async function startExplorer() {
  const { views, megabytes } = await data("explorer");
  const [model, condition, layer, head, problem, chart, readout, text, note] = [
    "model", "condition", "layer", "head", "problem", "chart", "readout", "prompt", "note",
  ].map((name) => byId(`explorer-${name}`));
  let [plot, shown, current, latest] = [null, null, 0, 0];

  function select(at, moveCursor = true) {
    if (!shown) return;
    current = Math.max(0, Math.min(shown.tokens.length - 1, at));
    const [weight, plain] = [shown.weights[current], shown.plain?.[current]];
    const name = shown.hasText ? JSON.stringify(shown.tokens[current]) : `id ${shown.tokens[current]}`;
    const isFiller = shown.filler[0] <= current && current < shown.filler[1];
    readout.textContent =
      `Token ${current}, ${name}${isFiller ? " (filler)" : ""}: ` +
      (weight === null ? "no later token attends to it" : `weight ${weight.toPrecision(3)}`) +
      (plain == null ? "" : `; in the baseline ${plain.toPrecision(3)}`);
    [...text.children].forEach((token, index) => {
      token.classList.toggle("current", index === current);
      token.tabIndex = index === current ? 0 : -1;
    });
    if (moveCursor) plot.setCursor({ left: plot.valToPos(current, "x"), top: 0 }, false);
  }

  function drawCurve(colour, label) {
    const [start, stop] = shown.filler;
    const shadeFiller = (plot) => {
      const [left, right] = [start - 0.5, stop - 0.5].map((at) => plot.valToPos(at, "x", true));
      plot.ctx.fillStyle = `${colour}1f`;
      plot.ctx.fillRect(left, plot.bbox.top, right - left, plot.bbox.height);
    };
    const series = [{}, { label, stroke: colour, width: 1.5 }, { label: "w/o", stroke: "#6b6b6b", width: 1 }];
    const columns = [shown.tokens.map((_, at) => at), shown.weights, ...(shown.plain ? [shown.plain] : [])];
    const options = {
      width: chart.clientWidth,
      height: 240,
      legend: { show: false },
      cursor: { y: false, drag: { x: false, y: false } },
      scales: { x: { time: false }, y: { range: [0, 1.1 * shown.peak] } },
      axes: [{ label: "Token position" }, { size: 60 }],
      series: series.slice(0, columns.length),
      hooks: { drawClear: [shadeFiller], setCursor: [({ cursor }) => cursor.idx != null && select(cursor.idx, false)] },
    };
    plot = new uPlot(options, columns, chart);
    plot.over.addEventListener("pointerdown", (event) => select(plot.posToIdx(event.offsetX)));
  }

  function drawText() {
    const tokens = shown.tokens.map((token, at) => {
      const span = element("span", { onpointerenter: () => select(at), onfocus: () => select(at) }, shown.hasText ? token : `${token} `);
      span.style.background = `rgb(230 159 0 / ${Math.min(1, (shown.weights[at] ?? 0) / shown.peak).toFixed(2)})`;
      span.classList.toggle("filler", shown.filler[0] <= at && at < shown.filler[1]);
      span.tabIndex = at ? -1 : 0;
      return span;
    });
    text.replaceChildren(...tokens);
  }

  async function update() {
    const layers = views.filter((view) => view.model === model.value);
    offer(layer, layers.map((view) => view.layer));
    const view = layers[layer.selectedIndex];
    offer(condition, view.conditions.map(({ label }) => label), Number(view.hasBaseline));
    offer(head, Array.from({ length: view.heads }, (_, index) => index + 1), view.head - 1);
    offer(problem, view.problems.map(({ id, question }) => `${id}: ${question}`));
    const request = ++latest;
    const prompts = (await data(`explorer-${views.indexOf(view)}`))[problem.selectedIndex];
    if (request !== latest) return;

    plot?.destroy();
    text.replaceChildren();
    [plot, shown] = [null, prompts?.[condition.selectedIndex]];
    const kept = view.problems.length === view.allProblems ? "All" : `The first ${view.problems.length} of`;
    note.textContent = `${kept} ${view.allProblems} problems fit the page's ${megabytes} MB for weights; --problem puts another first.`;
    if (!shown) return void (readout.textContent = "This problem was not recorded under this condition.");

    const baseline = view.hasBaseline && condition.selectedIndex > 0 && prompts[0];
    const plain = baseline && weightsOf(baseline, head.selectedIndex);
    shown = { ...shown, weights: weightsOf(shown, head.selectedIndex), plain: plain ? shown.aligned.map((at) => plain[at] ?? null) : null };
    shown.peak = [...shown.weights.slice(1), ...(shown.plain ?? []).slice(1)].reduce((a, b) => Math.max(a, b ?? 0), 1e-6);
    drawCurve(view.conditions[condition.selectedIndex].colour, condition.value);
    drawText();
    readout.textContent = "Point at, tap or tab to the curve or a token; the arrow keys move on.";
    note.prepend(`${shown.plain ? "The grey curve is the same tokens in the baseline. " : ""}Filler is underlined. The first token may lie above the scale. `);
  }

  function move(event) {
    const target = { ArrowLeft: current - 1, ArrowRight: current + 1, Home: 0, End: Infinity }[event.key];
    if (target === undefined) return;
    event.preventDefault();
    select(target);
    if (text.contains(event.target)) text.children[current].focus();
  }

  byId("explorer").hidden = false;
  offer(model, [...new Set(views.map((view) => view.model))]);
  byId("explorer").addEventListener("change", update);
  for (const part of [chart, text]) part.addEventListener("keydown", move);
  chart.addEventListener("focus", () => select(current));
  new ResizeObserver(() => plot?.setSize({ width: chart.clientWidth, height: 240 })).observe(chart);
  await update();
}

if (byId("explorer")) startExplorer();
