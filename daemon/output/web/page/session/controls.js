// What a session's views are built from.

const SETTLE_MS = 250; // for input that keeps coming, such as typing

const pause = (ms) => ms && new Promise((resolve) => setTimeout(resolve, ms));

// A part of the page with its own data. If that fails, only this part says so.
class Slot {
  constructor(leaving, attributes = {}) {
    this.element = h(".slot", attributes);
    leaving.addEventListener("abort", () => this.loading?.abort());
  }

  // Calls `make` once `ready` has settled, with a signal that ends when its content is no longer
  // wanted. The old content stays until then. This never fails.
  async load(make, ready) {
    this.loading?.abort();
    const { signal } = (this.loading = new AbortController());
    const retry = button(t("Try again"), () => this.load(make));
    let content;

    this.element.setAttribute("aria-busy", true);
    if (!this.element.firstChild) fill(this.element, note(t("Loading…")));
    try {
      await ready;
      content = signal.aborted ? null : await make(signal);
    } catch (error) {
      content = h(".failed", problem(error), retry);
    }
    if (!signal.aborted) fill(this.element, content).setAttribute("aria-busy", false);
  }
}

// A slot that begins to load at once. A view is shown when all of its first ones are done.
function slot(view, make, attributes) {
  const part = new Slot(view.signal, attributes);

  view.pending.push(part.load(make));
  return part.element;
}

const linkButton = (label, onclick, more) => button(label, onclick, { class: "link", ...more });
const dotted = (facts) => facts.filter(Boolean).join(" · ");
const labelled = (label, control) => h("label.labelled", h("span.note", label), control);

// `options` are [value, label].
function dropdown(name, options, chosen, onchange) {
  const option = ([value, label]) => h("option", { value, selected: value === chosen }, label);

  return h("select", { name, onchange }, options.map(option));
}

function tickBox(label, attributes) {
  return h("label.tick-box", h("input", { type: "checkbox", ...attributes }), label);
}
