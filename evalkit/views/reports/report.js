// Lists a report's cases. Their text only ever enters the page as text nodes.
const PAGE = 25;
const TONES = { regressed: "bad", failed: "bad", fixed: "good", passed: "good", dismissed: "muted", waived: "warn" };
const TITLES = {
  input: "Input",
  expected: "Expected",
  before: "Before",
  output: "Answer",
  why: "Why",
  gate: "Gate",
  retrieved: "Retrieved",
  tool_calls: "Tool calls",
};
const FILTERS = { change: "Any change", result: "Any result", category: "Any category" };
const LEFT_OUT = {
  cut: (n) => `Long texts are shortened in ${n} of the cases, for searching too. The JSON report has them whole.`,
  unmarked: (n) => `The words that differ are not marked in ${n} of the changed answers.`,
};

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

// A text is a string, or blocks in which every second part is a difference.
const blocks = (text) => (typeof text === "string" ? [{ parts: [text] }] : (text ?? []));
const plain = (text) => blocks(text).map((block) => block.parts.join("")).join(" ");
const figure = (value) => String(Number(value.toPrecision(4)));
const counted = (n) => n.toLocaleString("en");

function field(name, title, text) {
  const shown = blocks(text).map((block) => {
    const parts = block.parts.map((part, place) => (place % 2 ? make("mark", {}, part) : part));
    const label = block.name && make("b", {}, `${block.name}: `);
    return make("div", { className: block.kind === "code" ? "code" : "", dir: "auto" }, label, ...parts);
  });
  const content = make("div", {}, ...(shown.length ? shown : ["(none)"]));
  return make("div", { className: `field ${name}` }, make("h4", {}, title), content);
}

function scores(row) {
  const before = new Map(Object.entries(row.scores_before ?? {}));
  return Object.entries(row.scores ?? {}).map(([name, now]) =>
    before.has(name) ? `${name} ${figure(before.get(name))} → ${figure(now)}` : `${name} ${figure(now)}`,
  );
}

function fields(row) {
  const titles = { ...TITLES, output: row.before ? "Now" : TITLES.output };
  const shown = Object.keys(titles).filter((name) => row[name] || name === "output");
  const facts = make("div", { className: "field ek-note" }, [...scores(row), row.trials].filter(Boolean).join("  ·  "));
  return make("div", { className: "fields" }, ...shown.map((name) => field(name, titles[name], row[name])), facts);
}

function heading(row) {
  const state = TONES[row.change] ? row.change : row.result;
  return [
    make("span", { className: `state ek-${TONES[state] ?? "warn"}` }, state),
    make("b", {}, row.id),
    row.category && make("span", { className: "ek-muted" }, row.category),
  ];
}

function line(row) {
  const summary = make("summary", {}, ...heading(row), make("span", {}, plain(row.input).slice(0, 200)));
  const details = make("details", {}, summary);
  details.addEventListener("toggle", () => details.append(fields(row)), { once: true });
  return details;
}

// A menu of the values that the cases have under a name, or nothing if they have none.
function menu(cases, name) {
  const counts = new Map();
  for (const row of cases) if (row[name]) counts.set(row[name], (counts.get(row[name]) ?? 0) + 1);
  const entries = name === "category" ? [...counts].sort() : [...counts];
  const options = entries.map(([value, n]) => new Option(`${value.slice(0, 60)} (${counted(n)})`, value));
  return counts.size ? make("select", { name, ariaLabel: name }, new Option(FILTERS[name], ""), ...options) : null;
}

// Made at the first search, and kept.
function searchable(row) {
  row.text ??= ["id", "category", ...Object.keys(TITLES)].map((name) => plain(row[name])).join(" ").toLowerCase();
  return row.text;
}

function browse(cases, place) {
  const search = make("input", { type: "search", placeholder: "Search the cases", ariaLabel: "Search the cases" });
  const menus = Object.keys(FILTERS).map((name) => menu(cases, name)).filter(Boolean);
  const status = make("p", { className: "ek-muted", role: "status" });
  const list = make("div");
  const more = make("button", { onclick: () => extend(4 * PAGE) }, "Show more");
  let found = cases;

  function extend(n) {
    list.append(...found.slice(list.children.length, list.children.length + n).map(line));
    more.hidden = list.children.length === found.length;
    const asked = [...menus.map((select) => select.value), search.value.trim()].filter(Boolean).join(", ");
    const all = counted(cases.length);
    status.textContent = asked ? `${counted(found.length)} of ${all} cases match: ${asked}.` : `${all} in all.`;
    if (!more.hidden) status.textContent += ` The first ${counted(list.children.length)} are listed.`;
  }

  function filter() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const chosen = menus.filter((select) => select.value).map((select) => [select.name, select.value]);
    const fits = (row) => chosen.every(([name, value]) => row[name] === value);
    const mentions = (row) => words.every((word) => searchable(row).includes(word));
    found = cases.filter((row) => fits(row) && mentions(row));
    list.replaceChildren();
    extend(PAGE);
  }

  place.append(make("div", { className: "controls", oninput: filter }, search, ...menus), status, list, more);
  filter();
}

// The table that these replace holds the same examples, for a reader without scripts.
function showExamples(examples) {
  const cards = examples.map((row) => make("article", {}, make("h3", {}, ...heading(row)), fields(row)));
  document.querySelector(":is(#Regressions, #Failures) .ek-scroll")?.replaceWith(...cards);
}

function tellWhatIsLeftOut(cases, place) {
  for (const [flag, words] of Object.entries(LEFT_OUT)) {
    const n = cases.filter((row) => row[flag]).length;
    if (n) place.append(make("p", { className: "ek-muted" }, words(counted(n))));
  }
}

// In a notebook's frame, following a link to a section would load the page that holds the frame.
function scrollInsteadOfFollowing() {
  for (const link of document.querySelectorAll('nav a[href^="#"]')) {
    link.onclick = (event) => {
      event.preventDefault();
      document.getElementById(link.hash.slice(1)).scrollIntoView();
    };
  }
}

const [examples, cases] = JSON.parse(document.getElementById("data").textContent);
showExamples(examples);
browse(cases, document.getElementById("Cases"));
tellWhatIsLeftOut(cases, document.getElementById("Cases"));
if (window !== top) scrollInsteadOfFollowing();
