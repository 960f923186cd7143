// Elements and formats. Text only ever becomes a text node: the page parses no HTML.

// h("td.number", {title: "…"}, children). A function is a listener; null and false are left out.
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};

  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  return fill(element, children);
}

function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((it) => it != null && it !== false));
  return element;
}

// For what is polled. While the data stays the same, so does the selection. The focus stays on a
// control with the same label.
function refill(element, data, render) {
  const text = JSON.stringify(data);
  const focused = element.contains(document.activeElement) && document.activeElement.ariaLabel;

  if (element.shown === text) return;
  element.shown = text;
  fill(element, render(data));
  if (focused)
    element.querySelector(`[aria-label="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}

const UNKNOWN = "–";

const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const THREE_DIGITS = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });

function number(value) {
  return value == null ? UNKNOWN : (Math.abs(value) >= 100 ? WHOLE : THREE_DIGITS).format(value);
}

const withUnit = (unit) => (value) => (value == null ? UNKNOWN : `${number(value)} ${unit}`);
const percent = (share) => (share == null ? UNKNOWN : `${(100 * share).toFixed(1)} %`);
const moment = (seconds) => (seconds == null ? UNKNOWN : `${seconds.toFixed(3)} s`);
const date = (text) => (text ? new Date(text).toLocaleString("sv-SE") : UNKNOWN);
const microseconds = withUnit("µs");
const sum = (values) => values.reduce((total, value) => total + value, 0);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

// In the units that the command and the configuration use.
function fileSize(bytes) {
  const power = clamp(Math.floor(Math.log2(bytes) / 10), 1, 3);
  return withUnit(["KiB", "MiB", "GiB"][power - 1])(bytes / 1024 ** power);
}

function duration(ms) {
  if (ms == null) return UNKNOWN;
  if (ms >= 10000) return `${number(ms / 1000)} s`;
  return ms > 0 && ms < 0.1 ? `${number(ms * 1000)} µs` : `${number(ms)} ms`;
}

const button = (label, onclick, more) => h("button", { type: "button", onclick, ...more }, label);

// One of the API's words of some kind, such as a reason for throttling, fit to read.
function wordFor(kind, word) {
  const key = `${kind}.${word}`;
  return t(key) === key ? `${word}`.replaceAll("_", " ") : t(key);
}

const badge = (label, tone = "plain") => h(`span.badge.${tone}`, label);
const note = (...text) => h("p.note", text);
const simulatedBadge = (is) => (is ? badge(t("simulated"), "warning") : null);
const stateBadge = (state) => (state === "complete" ? null : badge(t(state), state));
const problem = (error) => h("p.problem", { role: "alert" }, translate(error.message));
const warningList = (all) =>
  all.length
    ? h(
        "ul.warnings",
        all.map((it) => h("li", translate(it))),
      )
    : null;
const swatch = (colour) => h("i.swatch", { style: { background: `var(--${colour})` } });

function endingBadge({ state, stop_reason, ended_early }) {
  if (!ended_early) return stateBadge(state);

  const label = t("ended early: {}", wordFor("ending", stop_reason));
  return h("span.badge.warning", { title: translate(ended_early) }, label);
}

const labelText = ([key, value]) => `${key}=${value}`;

// A trigger says what happened both in the name and in a label, and once is enough to read.
function shownLabels({ name, labels = {} }) {
  const isInName = ([key, value]) => key === labels.trigger && name?.endsWith(value);

  return Object.entries(labels)
    .filter((label) => !isInName(label))
    .map(labelText);
}

function card(id, title, ...children) {
  return h("section.card", { id }, h("h2", title), children);
}

function tile(label, value, detail) {
  return h(".tile", h(".label", label), h(".value", value), h(".note", detail));
}

// `parts` are [share of the width, colour, title].
function stackedBar(parts) {
  const piece = ([share, colour, title]) =>
    h("i", { title, style: { width: `${100 * share}%`, background: `var(--${colour})` } });
  return h("span.bar", parts.map(piece));
}

// A column is [title, cell of a row, "number" if it is aligned so].
function table(columns, rows) {
  const cells = (tag, content) =>
    h(
      "tr",
      columns.map((column) => h(`${tag}.${column[2] ?? "text"}`, content(column))),
    );
  const head = cells("th", ([title]) => title);
  const body = rows.map((row) => cells("td", ([, cell]) => cell(row) ?? UNKNOWN));

  return h(".scroll", h("table", h("thead", head), h("tbody", body)));
}

const figure = (title, cell) => [title, cell, "number"];
