// What the home page is made of: panels that keep themselves up to date, and actions.

const LIVE_MS = 1000;
const PATIENCE_MS = 400;
const ANSWER_MAX_MS = 20000;

// Calls `update(get)` every `period_ms`, where `get` is as api(). If that fails, the error is shown
// above the old content, and no other panel is affected. A hidden tab asks for nothing.
class LivePanel {
  constructor(content, period_ms, signal, update) {
    Object.assign(this, { period_ms, signal, update, failure: h("div") });
    this.element = h(".live", this.failure, h(".content", content));
    addEventListener("back", () => this.refresh(), { signal });
    document.addEventListener("visibilitychange", () => this.refresh(), { signal });
    signal.addEventListener("abort", () => this.turn?.abort());
    this.ready = this.refresh();
  }

  // It ends the turn before it, so an old answer cannot follow a new one.
  async refresh() {
    const turn = new AbortController();
    const get = (path, query) => api(path, query, "GET", { signal: turn.signal });

    this.turn?.abort();
    this.turn = turn;
    clearTimeout(this.timer);
    if (this.signal.aborted || document.hidden) return;
    this.timer = setTimeout(() => turn.abort(unanswered()), ANSWER_MAX_MS);

    const error = await errorOf(this.update(get));
    if (this.turn !== turn) return;
    refill(this.failure, error?.message, () => error && problem(error));
    this.element.classList.toggle("outdated", !!error);
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.refresh(), this.period_ms);
  }
}

// The panel of one route's answer.
function routePanel(path, signal, render) {
  const content = h("div");

  return new LivePanel(content, LIVE_MS, signal, async (get) =>
    refill(content, await get(path), render),
  );
}

const errorOf = (promise) =>
  promise.then(
    () => null,
    (error) => error,
  );

// Runs a card's actions one at a time, and has the error of the last in `failure`.
class Actions {
  failure = h(".outcome");

  constructor(afterEach = () => {}) {
    this.afterEach = afterEach;
  }

  async run(work) {
    if (this.isBusy) return;
    this.isBusy = true;
    fill(this.failure).setAttribute("aria-busy", true);

    const timer = setTimeout(() => fill(this.failure, note(t("Working…"))), PATIENCE_MS);
    const error = await errorOf(work());
    clearTimeout(timer);
    fill(this.failure, error && problem(error)).setAttribute("aria-busy", false);
    this.isBusy = false;
    this.afterEach();
  }

  // The second click of a double click does nothing: the button may mean the opposite by then.
  button(label, work, more) {
    return button(label, (event) => event.detail < 2 && this.run(work), more);
  }

  // `work` gets the fields that are filled in.
  form(selector, work, ...children) {
    const onclick = (event) =>
      event.detail > 1 && event.target.type === "submit" && event.preventDefault();
    const onsubmit = (event) => {
      const filled = [...new FormData(event.target)].filter(([, value]) => value.trim());

      event.preventDefault();
      this.run(() => work(Object.fromEntries(filled.map(([key, value]) => [key, value.trim()]))));
    };
    return h(selector, { onclick, onsubmit }, children);
  }
}

const post = (path, body) => api(path, {}, "POST", { body: JSON.stringify(body) });

const field = (label, input) => h("label.field", h("span.label", label), input);

// Resolves once it is closed: with true if `work`, which may fail and be tried again, was done.
function openDialog(title, content, verb, work) {
  const actions = new Actions();
  const dialog = h("dialog.card");
  const submit = () => work().then(() => dialog.close("done"));
  const buttons = h(
    ".files",
    button(t("Cancel"), () => dialog.close()), // first, so that a stray Enter deletes nothing
    h("button.primary", verb),
  );

  fill(dialog, actions.form("form", submit, h("h2", title), content, actions.failure, buttons));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "done");
    }),
  );
}
