// Shows a model's text with its Markdown and mathematics. Nothing in it can load, link or run.

const markdown = markdownit({ html: false, breaks: true }).disable(["link", "image", "autolink", "reference", "code", "lheading", "entity", "escape"]);

const FORMULA = new RegExp(
  [
    /(?<fence>```[^]{0,5000}?```)/,
    /\$\$(?<dollars>[^]{1,3000}?)\$\$/,
    /(?<!\\)\\\[(?<brackets>[^]{1,3000}?)\\\]/,
    /(?<environment>\\begin\{(?<name>[a-zA-Z]+\*?)\}[^]{1,3000}?\\end\{\k<name>\})/,
    /\\\((?<parentheses>[^]{1,1000}?)\\\)/,
    // Between two prices stands prose, and the second has a digit after its sign.
    /(?<!\\)\$(?![\d,.]+[^\w$]{0,3} [a-z]{2,} )(?<dollar>(?:\\[^]|[^$\\\n]){1,1000})\$(?!\d)/,
    /(?<box>\\(?:boxed|fbox)\s?\{)/,
  ].map((pattern) => pattern.source).join("|"),
  "g",
);
const [OPEN, CLOSE] = ["\ue000", "\ue001"];
const MOST_FORMULAS = 600;
// Matches \boxed{} and \boxed{{}}, which would be drawn as a sliver.
const EMPTY_BOX = /\\(?:boxed|fbox)\s?\{\s*(?:\{\s*\}\s*)?\}/g;

// Null if KaTeX cannot read it.
function typeset(latex, displayMode) {
  const unnumbered = latex.replace(/\\(begin|end)\{(equation|align|gather)\}/g, "\\$1{$2*}").replace(/\{eqnarray\*?\}/g, "{align*}");
  const target = element("span");
  try {
    katex.render(unnumbered.replace(EMPTY_BOX, "\\boxed{\\phantom{00}}"), target, { displayMode, trust: false, strict: "ignore", maxExpand: 200, maxSize: 10 });
    return target;
  } catch {
    return displayMode || !latex.includes("\\begin") ? null : typeset(latex, true);
  }
}

function endOfGroup(text, start) {
  for (let at = start, depth = 1; at < Math.min(text.length, start + 1000); at++) {
    if (text[at] === "\\") at++;
    else if (text[at] === "{") depth++;
    else if (text[at] === "}" && --depth === 0) return at + 1;
  }
  return start;
}

// Sets the formulas aside, so that Markdown cannot take their stars and underscores for its own.
function withoutFormulas(source) {
  const text = source.replace(/[\ue000\ue001]/g, "\ufffd");
  const formulas = [];
  let [rest, done] = ["", 0];
  FORMULA.lastIndex = 0;
  for (let match; formulas.length < MOST_FORMULAS && (match = FORMULA.exec(text)); ) {
    const { fence, dollars, brackets, environment, parentheses, dollar, box } = match.groups;
    if (fence) continue;
    if (box) FORMULA.lastIndex = endOfGroup(text, FORMULA.lastIndex);
    const whole = text.slice(match.index, FORMULA.lastIndex);
    const display = dollars ?? brackets ?? environment;
    formulas.push(typeset(display ?? parentheses ?? dollar ?? whole, display !== undefined) ?? whole);
    rest += `${text.slice(done, match.index)}${OPEN}${formulas.length - 1}${CLOSE}`;
    done = FORMULA.lastIndex;
  }
  return [rest + text.slice(done), formulas];
}

function prose(source, isInline = false) {
  const [text, formulas] = withoutFormulas(source);
  const target = element(isInline ? "span" : "div", { className: "prose" });
  // A star between two numbers multiplies them.
  const guarded = text.replace(/(?<=[\w)])\*(?=[\w(])/g, "\u2217");
  if (isInline) target.textContent = text;
  else target.innerHTML = markdown.render(guarded);
  const walker = document.createTreeWalker(target, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  for (const node of nodes) {
    const parts = node.data.replaceAll("\u2217", "*").split(/\ue000(\d+)\ue001/);
    node.replaceWith(...parts.map((part, index) => (index % 2 ? formulas[part] : part)));
  }
  return target;
}

// An answer is LaTeX without delimiters, or words.
function answerOf(text) {
  if (text === null) return element("i", {}, "no answer");
  if (!text.trim()) return element("i", {}, "empty answer");
  const isLatex = /[\\^_]/.test(text) && !/(?<!\\)\$/.test(text);
  return (isLatex && typeset(text, false)) || prose(text, true);
}
