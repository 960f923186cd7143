// A session over time: the plots, the waterfall and the batches, all cut to one range.

const RANGE_MIN_S = 0.001;
const SETTLE_MS = 80; // keys that repeat ask only for the range at which they end

class Explorer {
  constructor(source, whole, signal) {
    Object.assign(this, { source, whole, signal, length_s: whole.length_s ?? whole.to_s });
    this.plots = newPlots(whole, (range) => this.zoom(range), signal);
    this.label = h("span.note", { id: "range", role: "status" });
    this.waterfall = h("figure.plot", { id: "waterfall", hidden: !whole.requests.total });
    this.batches = h("div");
    this.detail = h("div");
    this.panel = h(
      "aside.card",
      {
        id: "detail",
        hidden: true,
        tabindex: -1,
        onkeydown: (e) => e.key === "Escape" && this.close(),
      },
      button("✕", () => this.close(), { class: "close", "aria-label": t("Close") }),
      this.detail,
    );
    this.element = this.plots.length ? this.layOut() : h("div");
    this.restore(readAddress().query);
  }

  layOut() {
    const moves = [
      ["←", "Earlier", "ArrowLeft", () => this.move(-0.25, 1)],
      ["→", "Later", "ArrowRight", () => this.move(0.25, 1)],
      ["+", "Zoom in", "+", () => this.move(0, 0.5)],
      ["−", "Zoom out", "-", () => this.move(0, 2)],
      [t("All"), "Whole session", "0", () => this.zoom(null)],
    ];
    const control = ([label, title, key, act]) =>
      button(label, act, { title: `${t(title)} (${key})`, "aria-label": t(title) });
    const onkeydown = (event) => {
      const act = moves.find((move) => move[2] === event.key.replace("=", "+"))?.[3];

      if (!act || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      act();
    };
    const plots = this.plots.map((plot) => plot.element);

    return h(
      "div",
      h(
        "section.card",
        { id: "timeline", tabindex: 0, onkeydown },
        h(".toolbar", h("h2", t("Over time")), this.label, moves.map(control)),
        note(t("Drag to zoom. Except in rates, each point is the extreme of its stretch.")),
        plots.slice(0, 2),
        this.waterfall,
        plots.slice(2),
      ),
      this.whole.batches.total !== 0 &&
        card("batches", t("Long steps in this range"), this.batches),
      this.panel,
    );
  }

  restore(query) {
    const range = ["from", "to"].map((name) => parseFloat(query.get(name)));

    this.show([0, this.length_s], this.whole);
    if (range[0] < range[1]) this.zoom(range);
    if (query.get("request")) this.openRequest(query.get("request"));
  }

  show(range, chart) {
    this.range = range;
    this.label.textContent = `${moment(range[0])} – ${moment(range[1])}`;
    this.waterfall.setAttribute("aria-busy", !chart);
    for (const plot of this.plots) plot.show(range, chart);
    if (!chart) return;

    const hadFocus = this.waterfall.contains(document.activeElement);
    fill(
      this.waterfall,
      waterfall(chart.requests, range, (id) => this.openRequest(id)),
    );
    fill(this.batches, batchTable(chart.batches, this.source.id && ((it) => this.openBatch(it))));
    if (hadFocus) this.waterfall.parentElement.focus({ preventScroll: true });
  }

  move(shift, scale) {
    const [from, to] = this.range;
    const middle = (from + to) / 2 + shift * (to - from);
    const half = (scale * (to - from)) / 2;

    this.zoom([middle - half, middle + half]);
  }

  // Null is the whole session.
  zoom(wanted) {
    const width = Math.max(wanted ? wanted[1] - wanted[0] : Infinity, RANGE_MIN_S);

    clearTimeout(this.timer);
    if (width >= this.length_s) {
      amendAddress({ from: null, to: null });
      return this.show([0, this.length_s], this.whole);
    }

    const from = clamp(wanted[0], 0, this.length_s - width);
    const range = [from, from + width].map((time) => +time.toFixed(6));
    amendAddress({ from: range[0], to: range[1] });
    this.show(range, null);
    this.timer = setTimeout(() => this.load(range), SETTLE_MS);
  }

  async load(range) {
    const isWanted = () => this.range === range && !this.signal.aborted;

    try {
      const chart = await this.source.chart(range);
      if (isWanted()) this.show(range, chart);
    } catch (error) {
      if (isWanted()) fill(this.waterfall, problem(error)).setAttribute("aria-busy", false);
    }
  }

  // With a margin, so that what came before and after is seen too.
  reveal(from, to) {
    const margin = Math.max((to - from) / 10, 0.05);

    this.zoom([from - margin, to + margin]);
    this.element.scrollIntoView();
    this.element.querySelector("#timeline")?.focus({ preventScroll: true });
  }

  async open(content) {
    if (!this.panel.contains(document.activeElement)) this.opener = document.activeElement;
    this.content = content;
    this.panel.hidden = false;
    fill(this.detail, note(t("Loading…")));
    this.panel.focus();

    const shown = await content.catch(problem);
    if (this.content === content) fill(this.detail, shown);
  }

  openRequest(id) {
    amendAddress({ request: id });
    this.open(this.source.explain(id).then((it) => explanation(it, (by) => this.openRequest(by))));
  }

  openBatch(batch) {
    const list = (members) => memberTable(batch, members, (id) => this.openRequest(id));

    amendAddress({ request: null });
    this.open(this.source.members(batch).then(list));
  }

  close() {
    amendAddress({ request: null });
    this.panel.hidden = true;
    this.opener?.focus({ preventScroll: true });
  }
}
