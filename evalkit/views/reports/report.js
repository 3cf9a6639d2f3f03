// Lists a report's cases. Their text only ever enters the page as text nodes.
const PAGE = 25;
const TONES = { regressed: "bad", failed: "bad", disagree: "bad", fixed: "good", passed: "good", agree: "good" };
const TITLES = { input: "Input", expected: "Expected", before: "Before", output: "Answer", why: "Why" };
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

function field(name, title, text) {
  const shown = blocks(text).map((block) => {
    const parts = block.parts.map((part, place) => (place % 2 ? make("mark", {}, part) : part));
    const label = block.name && make("b", {}, `${block.name}: `);
    return make("div", { className: block.kind === "code" ? "code" : "", dir: "auto" }, label, ...parts);
  });
  return make("div", { className: `field ${name}` }, make("h4", {}, title), make("div", {}, ...shown, !shown.length && "(none)"));
}

function fields(row) {
  const titles = { ...TITLES, output: row.before ? "Now" : TITLES.output };
  const shown = Object.keys(titles).filter((name) => row[name] || name === "output");
  const before = new Map(Object.entries(row.scores_before ?? {}));
  const scores = Object.entries(row.scores ?? {}).map(
    ([name, value]) => `${name} ${before.has(name) ? `${figure(before.get(name))} → ` : ""}${figure(value)}`,
  );
  const facts = make("div", { className: "field ek-note" }, [...scores, row.trials].filter(Boolean).join("  ·  "));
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

function browse(cases, place) {
  const search = make("input", { type: "search", placeholder: "Search the cases", ariaLabel: "Search the cases" });
  const menus = Object.entries(FILTERS).flatMap(([name, any]) => {
    const counts = new Map();
    for (const row of cases) if (row[name]) counts.set(row[name], (counts.get(row[name]) ?? 0) + 1);
    const entries = name === "category" ? [...counts].sort() : [...counts];
    const options = entries.map(([value, n]) => new Option(`${value.slice(0, 60)} (${n.toLocaleString("en")})`, value));
    return counts.size ? [make("select", { name, ariaLabel: name }, new Option(any, ""), ...options)] : [];
  });
  const [status, list] = [make("p", { className: "ek-muted", role: "status" }), make("div")];
  const more = make("button", { onclick: () => extend(4 * PAGE) }, "Show more");
  const searchable = (row) =>
    (row.text ??= ["id", "category", ...Object.keys(TITLES)].map((name) => plain(row[name])).join(" ").toLowerCase());
  let found;
  function extend(n) {
    list.append(...found.slice(list.children.length, list.children.length + n).map(line));
    const [shown, matching, all] = [list.children, found, cases].map((rows) => rows.length.toLocaleString("en"));
    const chosen = [...menus.map((menu) => menu.value), search.value.trim()].filter(Boolean).join(", ");
    more.hidden = list.children.length === found.length;
    status.textContent = chosen ? `${matching} of ${all} cases match: ${chosen}.` : `${all} in all.`;
    status.textContent += more.hidden ? "" : ` The first ${shown} are listed.`;
  }
  function filter() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const chosen = menus.filter((menu) => menu.value).map((menu) => [menu.name, menu.value]);
    found = cases.filter(
      (row) => chosen.every(([name, value]) => row[name] === value) && words.every((w) => searchable(row).includes(w)),
    );
    list.replaceChildren();
    extend(PAGE);
  }
  place.append(make("div", { className: "controls", oninput: filter }, search, ...menus), status, list, more);
  filter();
}

const [examples, cases] = JSON.parse(document.getElementById("data").textContent);
const cards = examples.map((row) => make("article", {}, make("h3", {}, ...heading(row)), fields(row)));
// The table holds the same examples, for a reader without scripts.
document.querySelector(":is(#Regressions, #Failures) .ek-scroll")?.replaceWith(...cards);
browse(cases, document.getElementById("Cases"));
// In a notebook's frame, following such a link would load the page that holds the frame.
for (const link of window === top ? [] : document.querySelectorAll('nav a[href^="#"]')) {
  link.onclick = (event) => (event.preventDefault(), document.querySelector(link.hash).scrollIntoView());
}
for (const [flag, words] of Object.entries(LEFT_OUT)) {
  const n = cases.filter((row) => row[flag]).length;
  if (n) document.getElementById("Cases").append(make("p", { className: "ek-muted" }, words(n.toLocaleString("en"))));
}
