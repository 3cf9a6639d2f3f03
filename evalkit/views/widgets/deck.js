// The widget: where the reader is, what the keys do, and the frame around the card.

const AHEAD = 60, BEHIND = 20, KEPT = 300;
const ARROWS = { ArrowLeft: "←", ArrowRight: "→", PageUp: "←", PageDown: "→", k: "←", j: "→", s: "→" };
const SIDE_KEYS = { left: { pass: "q", fail: "a" }, right: { pass: "p", fail: "l" } };
const figure = (n) => n.toLocaleString("en");
const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);
const isDone = (slots) => "label" in slots || ("left" in slots && "right" in slots);

function choicesOf({ kind, choices }) {
  if (kind === "preference") return [["left", "1", "Left is better"], ["tie", "2", "Tie"], ["right", "3", "Right is better"]];
  if (kind === "verdict") return [["pass", "p", "Pass"], ["fail", "f", "Fail"]];
  // A whole score up to 10 is its own key. Steps count from 0, so that 7 gives 0.7 or 70.
  const byValue = kind === "scale" && choices.every((choice) => /^(\d|10)$/.test(choice));
  const first = kind === "scale" ? 0 : 1;
  return choices.map((choice, place) => [choice, "0123456789xabdfhilmopqwyz"[byValue ? choice : first + place], choice]);
}

function render({ model, el }) {
  const { setup, page: firstPage } = model.get("_start");
  const choices = choicesOf(setup), paired = setup.kind === "preference";
  const shown = { reference: true, context: false, ends: false, scores: !(setup.blind && setup.queue) };
  const edits = new Map(); // the marks made here, which are newer than any that the kernel sent
  const peeked = new Set(), undos = [], tags = new Set();
  let view, total, at, items, done, finished, touched = false, asked = 0, searching, inView;
  let onScreen = null; // the card that the note and tags belong to

  const nameOf = (item) => JSON.stringify([item.key, view.metric]);
  const marksOf = (item) => edits.get(nameOf(item)) ?? item.marks;
  const current = () => (finished ? undefined : items.get(at));

  // The frame

  const field = (name, placeholder, more) => h(`input.${name}`, { placeholder, ariaLabel: placeholder, dir: "auto", ...more });
  const note = field("note", "n  Note", { onblur: keepRemarks });
  const known = h("datalist", { id: `ekw-${unique()}` });
  const tagged = field("tags", "t  Tags, with commas", { onblur: keepRemarks });
  tagged.setAttribute("list", known.id);
  const search = field("search", "/  Search", { type: "search", value: firstPage.view.text ?? "" });
  search.oninput = () => { clearTimeout(searching); searching = setTimeout(filter, 200); };
  const menus = Object.entries(setup.filters ?? {}).map(([name, values]) => {
    const any = name !== "show" && h("option", { value: "" }, `any ${name}`);
    const menu = h("select", { name, ariaLabel: name }, any, values.map((value) => h("option", { value }, value)));
    return Object.assign(menu, { value: firstPage.view[name], onchange: () => { filter(); root.focus(); } });
  });
  const place = h("input.place", { ariaLabel: "Go to", inputMode: "numeric", onfocus: () => place.select() });
  place.onchange = () => go((parseInt(place.value.replace(/\D/g, "")) || at + 1) - 1);
  const [count, status, bar, about, body, notice] = ["span.count", "span.status", "span", ".about", ".body", ".notice"].map((name) => h(name));
  status.role = notice.role = "status";

  const answer = h("textarea", { ariaLabel: "The right answer", placeholder: "The right answer", rows: 3, dir: "auto" });
  const source = field("source", "Source, such as a ticket (by default this run and case)");
  const file = field("file", "The golden set's file", { value: setup.cases ?? "" });
  const golden = h(".golden", { hidden: true },
    setup.from_file && h("span.faint", {}, "This adds the case to another set. To correct it in its own set, edit that file."),
    answer,
    h(".row", {}, source, file, button("Add case", "Enter", addGolden), button("Cancel", "Esc", closeGolden)));

  const picks = choices.map(([choice, key, text]) =>
    button(text === key ? "" : text, key, () => choose("label", choice), { className: `ekw-pick ekw-${setup.kind}-${/^\w+$/.test(choice) && choice}` }));
  const toggle = (name) => () => { shown[name] = !shown[name]; draw(); };
  const commands = [
    ["←", "Back", () => go(finished ? at : at - 1)],
    ["→", setup.queue ? "Skip" : "Next", () => go(at + 1)],
    ["u", "Undo", undo],
    ["r", "Reference", toggle("reference")],
    ["c", "Context", toggle("context")],
    ["e", "Ends", toggle("ends"), "Open each output at its end, where the conclusion is"],
    setup.blind && ["v", "Scores", toggle("scores"), "Show the scores of what you have already labelled"],
    !paired && ["g", "Golden case", openGolden, "Add this case to a golden set, with the right answer"],
  ].filter(Boolean);
  const tools = commands.map(([key, text, run, title = ""]) => button(text, key, run, { title, name: text.toLowerCase() }));

  const root = h("", { tabIndex: 0, role: "group", ariaLabel: setup.title, className: "ek ekw mathjax_ignore" },
    h("style", {}, setup.hiding),
    h(".row.head", {}, h("b.title", {}, setup.title), h("span.faint", {}, `${setup.about} · ${setup.annotator}`), h("span.gap"), count, status),
    h(".bar", {}, bar),
    setup.rubric && h(".rubric.text", {}, setup.rubric),
    setup.filters && h(".row.filters", {}, menus, search),
    h(".row.where", {}, place, about), body, golden,
    h(".row.answers", {}, picks, note, tagged, known),
    h(".row.tools", {}, tools, h("span.gap"), h("span.hint")), notice);
  root.dataset.lmSuppressShortcuts = "true";

  // Drawing

  function drawStatus() {
    const waiting = link.outbox.length;
    status.textContent = waiting ? `${figure(waiting)} not saved` : touched || done.size ? "saved" : "";
    status.className = `ekw-status ekw-chip ekw-${waiting ? "warn" : "good"}`;
    status.title = waiting ? "Waiting for the kernel. If it has stopped, run the cell again, and these are saved then." : "";
    count.textContent = `${figure(done.size)} of ${figure(total)} labelled`;
    bar.style.width = `${total && (100 * done.size) / total}%`;
    if (link.error) say(link.error, "bad", true);
    else if (notice.dataset.fault) say("");
  }

  function say(text, how = "plain", fault = false) {
    Object.assign(notice, { textContent: text, className: `ekw-notice ekw-${how}` }).dataset.fault = fault || "";
  }

  function verdictButtons(side, index) {
    const slot = ["left", "right"][index];
    return paired && !side.error && Object.entries(SIDE_KEYS[slot]).map(([choice, key]) =>
      button(choice, key, () => choose(slot, choice), {
        className: `ekw-verdict-${choice}`, title: `For ${view.metric || "overall"}`,
        ariaPressed: marksOf(current()).slots[slot] === choice }));
  }

  function closing() {
    const tally = new Map();
    for (const choice of done.values()) tally.set(choice, (tally.get(choice) ?? 0) + 1);
    if (!total) return [h("b", {}, setup.filters ? "No case fits these filters" : "This queue is empty")];
    if (!finished) return [h("span.faint", {}, "Waiting for the kernel…")];
    return [h("b", {}, `All ${figure(total)} are labelled`), h("span", {}, [...tally].map(([c, n]) => `${c}: ${n}`).join("  ·  "))];
  }

  function draw() {
    const item = current(), marks = item ? marksOf(item) : { slots: {}, note: "", tags: "" };
    const revealed = item && shown.scores && (!setup.blind || isDone(marks.slots));
    const staying = item && onScreen && nameOf(item) === onScreen.name;
    const panes = () => [...body.querySelectorAll(".ekw-side > .ekw-scroll")];
    const scrolled = staying && !onScreen.ends ? panes().map((pane) => pane.scrollTop) : undefined;
    if (!staying) {
      [note.value, tagged.value, golden.hidden] = [marks.note, marks.tags, true];
      say(marks.earlier && !isDone(marks.slots) ? `You labelled this output “${marks.earlier}” before. Label it to count it here.` : "");
    }
    if (revealed && item.sides[0].revealed) peeked.add(nameOf(item));
    onScreen = item && { item, name: nameOf(item), view, ends: shown.ends };
    body.replaceChildren(...(item ? drawCard(item, shown, revealed, verdictButtons) : [h(".closing", {}, closing())]));
    const move = revealed && item.move && h(`span.chip.${tone({ broke: false, fixed: true }[item.move])}`, {}, item.move);
    about.replaceChildren(h(".row", {}, h("span.faint", {}, `of ${figure(total)}`), item && [h("b.id", {}, item.id),
      item.category && h("span.chip", {}, item.category), move, item.remark && h("span.faint", {}, item.remark)]));
    if (document.activeElement !== place) place.value = total && at + 1;
    note.disabled = tagged.disabled = !canJudge(item);
    picks.forEach((pick, n) => Object.assign(pick, { disabled: !canJudge(item), ariaPressed: marks.slots.label === choices[n][0] }));
    for (const tool of tools.filter(({ name }) => name in shown)) tool.ariaPressed = shown[tool.name];
    drawStatus();
    afterPaint(fetchAhead);
    panes().forEach((pane, n) => placeOutput(pane, item.sides[n], shown.ends ? Infinity : scrolled?.[n]));
    // A conversation is read from its last turn.
    if (item?.input[0]?.name && item.input[0].parts.length) body.querySelector(".ekw-input .ekw-scroll").scrollTop = 1e7;
  }

  // Moving

  const canJudge = (item) => Boolean(item) && (paired || !item.sides[0].error);

  function nextOpen(from) {
    for (let step = 1; step <= total; step++) if (!done.has((from + step) % total)) return (from + step) % total;
    return undefined;
  }

  function fetchAhead() {
    const around = (length, step) => Array.from({ length }, (_, n) => at + step * n);
    const open = []; // a queue leaps over what is done
    for (let p = at; setup.queue && open.length < AHEAD && (p = nextOpen(p)) !== undefined && p !== open[0];) open.push(p);
    const lacking = (places) => places.filter((p) => p >= 0 && p < total && !items.has(p));
    const soon = lacking([...around(AHEAD / 2, 1), ...around(BEHIND / 2, -1), ...open.slice(0, AHEAD / 2)]);
    if (!soon.length || Date.now() - asked < RETRY_MS) return;
    asked = Date.now();
    link.ask("window", { view, places: [...new Set([...soon, ...lacking([...open, ...around(AHEAD, 1), ...around(BEHIND, -1)])])] });
  }

  function go(to) {
    keepRemarks();
    finished = setup.queue && total > 0 && done.size === total && (to === undefined || to >= total);
    if (setup.queue && to >= total) to = nextOpen(at);
    at = Math.max(0, Math.min(total - 1, to ?? at));
    draw();
  }

  function filter() {
    clearTimeout(searching);
    keepRemarks();
    link.ask("open", { view: { ...Object.fromEntries(menus.map((menu) => [menu.name, menu.value])), text: search.value } });
  }

  function open(page) {
    keepRemarks();
    ({ view, total, start: at } = page);
    [items, done, asked, undos.length, onScreen] = [new Map(), new Map(page.done), 0, 0, null];
    if (!link.outbox.length) edits.clear();
    finished = setup.queue && total > 0 && done.size === total;
    learn(page.tags);
  }

  function take(page) {
    for (const [p, item] of Object.entries(page.items)) items.set(Number(p), item);
    for (const p of items.keys()) if (items.size > KEPT && p !== at) items.delete(p);
  }

  function hear(message) {
    const before = current();
    if (message.type === "golden") return addedGolden(message);
    if (message.type === "open" && message.items) {
      // The first answer only refreshes what the widget opened with, and must not move a reader who has begun.
      if (!same(message.view, view) || (!touched && at === firstPage.start && golden.hidden && !note.value && !tagged.value)) open(message);
      else for (const [p, choice] of message.done) if (!undos.some((step) => step.at === p)) done.set(p, choice);
    }
    if (message.type === "window" && !message.error) asked = 0;
    if (message.items && same(message.view, view)) take(message);
    for (const card of message.cards ?? []) for (const [p, item] of items) if (same(item.key, card.key)) items.set(p, card);
    if (current() !== before || message.type === "open") return draw();
    drawStatus();
    return fetchAhead();
  }

  // Judging

  function learn(names) {
    for (const name of names) if (name.trim()) tags.add(name.trim().toLowerCase());
    if (tags.size !== known.children.length) known.replaceChildren(...[...tags].map((value) => h("option", { value })));
  }

  function record({ item, name, view }, changes, action) {
    const marks = { ...(edits.get(name) ?? item.marks), ...changes };
    edits.set(name, marks);
    touched = true;
    return link.act({ key: item.key, view, note: marks.note, tags: marks.tags, ...action });
  }

  function keepRemarks() {
    const marks = onScreen && marksOf(onScreen.item);
    if (!marks || (marks.note === note.value && marks.tags === tagged.value)) return;
    record(onScreen, { note: note.value, tags: tagged.value }, {});
    learn(tagged.value.split(","));
    drawStatus();
  }

  function setSlots(card, position, slots, action) {
    if (isDone(slots)) done.set(position, slots.label ?? "graded");
    else done.delete(position);
    return record(card, { slots }, action);
  }

  function choose(slot, choice, stay = false) {
    if (!canJudge(current()) || (slot !== "label" && current().sides[+(slot === "right")].error)) return;
    keepRemarks();
    const before = marksOf(current()).slots, slots = { ...before, [slot]: choice };
    if (before[slot] !== choice) {
      const swayed = isDone(before) && peeked.has(onScreen.name) && (setup.blind || !setup.queue);
      undos.push({ card: onScreen, at, before, id: setSlots(onScreen, at, slots, { slot, choice, swayed }) });
    }
    if (stay || (slot !== "label" && (isDone(before) || !isDone(slots)))) draw();
    else go(setup.queue ? nextOpen(at) : at + 1);
  }

  function undo() {
    keepRemarks();
    const step = undos.pop();
    if (!step) return say("There is nothing to undo. Go back to change an earlier label.");
    setSlots(step.card, step.at, step.before, { undo: step.id });
    return go(step.at);
  }

  function openGolden() {
    if (!current()) return;
    if (golden.hidden) [answer.value, source.value] = [current().expected ?? "", ""];
    golden.hidden = false;
    answer.focus();
    answer.select();
  }

  function closeGolden() {
    golden.hidden = true;
    root.focus();
  }

  function addGolden() {
    say("Not added yet: waiting for the kernel…", "warn");
    link.ask("golden", { key: current().key, expected: answer.value, source: source.value, path: file.value });
  }

  function addedGolden({ error, text, key }) {
    if (!error && same(key, current()?.key)) {
      closeGolden();
      if (setup.kind === "verdict" && !isDone(marksOf(current()).slots)) choose("label", "fail", true);
    }
    say(error ?? text, error ? "bad" : "good");
  }

  // Keys

  const scroll = (step) => () => body.querySelectorAll(".ekw-side > .ekw-scroll").forEach((pane) => pane.scrollBy(0, step));
  const keys = new Map([
    ...commands.map(([key, , run]) => [key, run]),
    ...Object.entries({
      n: () => note.focus(), t: () => tagged.focus(), "/": () => search.focus(), Home: () => go(0), End: () => go(total - 1),
      ArrowDown: scroll(80), ArrowUp: scroll(-80), " ": scroll(240), Escape: () => el.closest(".jp-Cell")?.focus() ?? root.blur(),
    }),
    ...choices.map(([choice, key]) => [key, () => choose("label", choice)]),
    ...Object.entries(paired ? SIDE_KEYS : {}).flatMap(([slot, its]) =>
      Object.entries(its).map(([choice, key]) => [key, () => choose(slot, choice)])),
  ]);

  function whileTyping({ key, target, shiftKey }) {
    if (golden.contains(target)) return { Enter: !shiftKey && addGolden, Escape: closeGolden }[key];
    if (key === "PageDown" || key === "PageUp") return () => { root.focus(); keys.get(ARROWS[key])(); };
    if (key === "Enter" && target === search) return () => { filter(); root.focus(); };
    return (key === "Enter" || key === "Escape") && (() => root.focus());
  }

  root.addEventListener("keydown", (event) => {
    event.stopPropagation();
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || event.key === "Tab") return;
    const typing = event.target.matches("input, textarea, select");
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    const run = typing ? whileTyping(event) : keys.get(ARROWS[key] ?? key);
    if (run || !typing) event.preventDefault();
    if (run && !typing && !inView) root.scrollIntoView({ block: "nearest" });
    // A key that is held down may leaf through cards, but never labels one that nobody has read.
    if (run && (!event.repeat || key in ARROWS || key.startsWith("Arrow"))) run();
  });
  root.addEventListener("mousedown", (event) => {
    event.stopPropagation(); // the notebook would take the focus for its cell
    if (!event.target.closest("button")) return;
    event.preventDefault();
    root.focus({ preventScroll: true });
  });

  const link = connect(model, setup.identity, hear);
  open(firstPage);
  take(firstPage);
  el.append(root);
  link.ask("open", { view });
  draw();
  // The first card can be measured only once the notebook has put it on the page.
  const arrival = new ResizeObserver(() => {
    if (!body.clientHeight) return;
    arrival.disconnect();
    onScreen = null;
    draw();
  });
  arrival.observe(body);
  const sight = new IntersectionObserver((seen) => { inView = seen.at(-1).intersectionRatio > 0.99; }, { threshold: 0.99 });
  sight.observe(root);

  // A queue takes the keyboard, unless that would turn what someone is typing elsewhere into labels.
  const focusing = setTimeout(() => {
    const active = document.activeElement, box = root.getBoundingClientRect();
    const busy = active.matches("input, textarea, .ekw") || (active.isContentEditable && active.textContent);
    if (setup.queue && !busy && box.height && box.top < innerHeight && box.bottom > 0) root.focus();
  }, 100);
  return () => { keepRemarks(); clearTimeout(focusing); arrival.disconnect(); sight.disconnect(); link.close(); };
}

export default { render };
