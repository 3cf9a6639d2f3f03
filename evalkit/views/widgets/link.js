// The line to the kernel. An action waits in the outbox, and in the browser's storage, until the kernel says that it
// is on disk; so one that a dead kernel missed is sent again when the same widget is next opened.

const RETRY_MS = 3000;
const unique = () => Math.random().toString(36).slice(2, 10);

// The next card comes first: the kernel's work, and the notebook's on its reply, would delay the frame.
const afterPaint = (run) => requestAnimationFrame(() => setTimeout(run));

function connect(model, identity, hear) {
  const me = unique(), prefix = `evalkit:${identity}:`;
  const link = { outbox: [], error: "", ask, act, close };
  let clock = 0;

  // Storage may be full or forbidden. The action is then still in the outbox, and still shown as not saved.
  const stored = (use) => { try { use(localStorage); } catch { /* see above */ } };

  function ask(type, fields) {
    try { model.send({ type, from: me, ...fields }); } catch { /* no kernel: the outbox keeps what matters */ }
  }

  // The whole outbox goes each time, so that no action can overtake an earlier one that failed.
  const flush = () => link.outbox.length && ask("save", { actions: link.outbox });

  function act(action) {
    clock = Math.max(clock + 1, Date.now());
    action.id = `${clock}-${me}`;
    link.outbox.push(action);
    stored((storage) => storage.setItem(prefix + action.id, JSON.stringify(action)));
    afterPaint(flush);
    return action.id;
  }

  function receive(message) {
    if (message.to !== me) return;
    if (message.type === "save") {
      const saved = new Set(message.saved);
      link.outbox = link.outbox.filter((action) => !saved.has(action.id));
      stored((storage) => saved.forEach((id) => storage.removeItem(prefix + id)));
    }
    if (message.type !== "golden" && (message.type === "save" || !link.outbox.length)) link.error = message.error ?? "";
    hear(message);
  }

  function warn(event) {
    if (link.outbox.length) event.preventDefault();
  }

  function close() {
    flush();
    clearInterval(timer);
    model.off("msg:custom", receive);
    window.removeEventListener("beforeunload", warn);
  }

  stored((storage) => {
    const names = Object.keys(storage).filter((name) => name.startsWith(prefix)).sort();
    link.outbox = names.map((name) => JSON.parse(storage.getItem(name)));
  });
  const timer = setInterval(flush, RETRY_MS);
  model.on("msg:custom", receive);
  window.addEventListener("beforeunload", warn);
  flush();
  return link;
}
