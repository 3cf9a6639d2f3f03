// Draws one card. Every text goes in as a text node, so nothing that a model wrote is ever markup.

function h(name, properties = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = Object.assign(document.createElement(tag || "div"), properties);
  node.classList.add(...classes.map((word) => `ekw-${word}`));
  node.append(...children.flat().filter(Boolean));
  return node;
}

function button(text, key, onclick, properties = {}) {
  return h("button", { onclick, type: "button", tabIndex: -1, ...properties }, key && h("kbd", {}, key), text);
}

const tone = (passed) => (passed === true ? "good" : passed === false ? "bad" : "plain");

function drawBlock({ kind, name, parts }) {
  const text = h(".text", {}, parts.map((part, place) => (place % 2 ? h("mark", {}, part) : part)));
  return h(`.block.${kind}`, {}, typeof name === "string" && h(".name", {}, name), text);
}

function drawSection(name, blocks) {
  return blocks.length ? h(`section.${name}`, {}, h(".label", {}, name), h(".scroll", {}, blocks.map(drawBlock))) : null;
}

function drawScore({ metric, text, passed, reason }) {
  const chip = h(`span.chip.${tone(passed)}`, {}, `${metric} `, h("b", {}, text));
  return h(".score", {}, chip, reason && h("bdi", {}, reason));
}

function drawSide(side, revealed, controls) {
  const shown = revealed && side.revealed;
  const verdict = shown && side.passed !== null && h(`span.chip.${tone(side.passed)}`, {}, side.passed ? "passed" : "failed");
  const head = h(".label", {}, side.title, shown && h("span.version", {}, side.name), verdict, h("span.gap"), controls);
  const body = h(".scroll", {}, side.output.map(drawBlock));
  if (!side.output.length) body.append(h(side.error ? ".text.bad" : ".text.faint", {}, side.error || "(empty)"));
  if (side.tools.length) body.append(drawBlock({ ...side.tools[0], name: "tools" }));
  const remark = side.remark && h(".score.faint", {}, side.remark);
  const scores = shown && (side.scores.length || remark) && h(".scores", {}, side.scores.map(drawScore), remark);
  return h(`section.side.${side.title}`, {}, head, body, scores);
}

// Opens a long output at its first difference, and pins its last line below it, since answers conclude at the end.
function placeOutput(pane, side, top) {
  if (pane.scrollHeight <= pane.clientHeight + 8) return;
  const last = side.output.at(-1), ending = last?.kind === "prose" && last.parts.join("").trimEnd().split("\n").at(-1);
  const brief = ending?.length > 110 ? `… ${ending.slice(-100).replace(/^\S{0,20} /, "")}` : ending;
  if (ending && top !== Infinity) pane.after(h(".ending", {}, h("span.faint", {}, "ends"), h(".text", {}, brief)));
  const first = pane.querySelector("mark")?.offsetTop ?? 0;
  pane.scrollTop = Math.min(top ?? (first > pane.clientHeight - 40 ? first - 60 : 0), pane.scrollHeight);
}

function drawCard(item, shown, revealed, controls) {
  const [reference, context] = ["reference", "context"].map((name) => shown[name] && drawSection(name, item[name]));
  const sides = item.sides.map((side, place) => drawSide(side, revealed, controls(side, place)));
  const input = drawSection("input", item.input);
  if (sides.length === 2) return [h(".top", {}, input, reference, context), h(".main", {}, sides)];
  return [h(".top", {}, input), h(".main", {}, sides, (reference || context) && h(".aside", {}, reference, context))];
}
