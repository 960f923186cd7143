// A session over time. Plots, lanes and the waterfall share one axis, and the range that it shows
// is the one that is diagnosed.

const RANGE_MIN_S = 1e-5;
const REPEAT_MS = 120; // keys and wheels that repeat ask only for the range at which they end
const DRAG_PIXELS_MIN = 4;
const PLOTS_ABOVE_LANES = 2;

// Null unless the address has one.
function addressedRange() {
  const range = ["from", "to"].map((name) => parseFloat(readAddress().query.get(name)));

  return range[0] < range[1] ? range : null;
}

class Explorer {
  constructor(view, whole) {
    Object.assign(this, { view, whole, length_s: whole.duration_s, zoomedAt: -Infinity });
    this.plots = newPlots(view, whole);
    this.lanes = new Lanes(view, whole, (range, batch) => this.choose(range, batch));
    this.waterfall = h("figure.plot", { id: "waterfall", hidden: !whole.requests.total });
    this.batches = h("div");
    this.status = new Slot(view.signal, { id: "zoomed" });
    this.diagnosis = new Slot(view.signal);
    this.flame = flameCard(view);
    this.element = this.layOut();
    this.show([0, this.length_s], whole);
    this.zoom(addressedRange());
  }

  layOut() {
    const { whole, flame } = this;
    const toFlame = linkButton(t("Flame graph"), () => flame.element.scrollIntoView());

    return [
      h(
        ".workbench",
        this.timeline(),
        h(
          "aside.card",
          { id: "diagnosis" },
          h(".toolbar", h("h2", t("This range")), toFlame),
          this.diagnosis.element,
        ),
      ),
      flame.element,
      whole.batches.total > 0 && card("batches", t("Longest steps in this range"), this.batches),
    ];
  }

  timeline() {
    const moves = [
      ["←", t("Earlier"), "ArrowLeft", () => this.move(-0.25, 1)],
      ["→", t("Later"), "ArrowRight", () => this.move(0.25, 1)],
      ["+", t("Zoom in"), "+", () => this.move(0, 0.5)],
      ["−", t("Zoom out"), "-", () => this.move(0, 2)],
      [t("All"), t("Whole session"), "0", () => this.zoom(null)],
    ];
    const control = ([label, title, key, act]) =>
      button(label, act, { title: `${title} (${key})`, "aria-label": title });
    const onkeydown = (event) => {
      const act = moves.find((move) => move[2] === event.key.replace("=", "+"))?.[3];

      if (!act || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      act();
    };

    this.wallTimes = h("b", { id: "clock" });
    this.seconds = h("span.note", { id: "range" });
    this.ruler = h(".ruler");
    this.card = h(
      "section.card",
      { id: "timeline", tabindex: 0, onkeydown },
      h(
        ".axis",
        h(
          ".toolbar",
          h("span", { role: "status" }, this.wallTimes, this.seconds),
          moves.map(control),
        ),
        this.status.element,
        this.ruler,
      ),
      this.tracks(),
      note(t("Drag to select a range. Except in rates, each point is the extreme of its stretch.")),
    );
    return this.card;
  }

  tracks() {
    const plots = this.plots.map((plot) => plot.element);

    this.selection = h(".selection", { hidden: true });
    this.area = h(
      ".tracks",
      {
        onpointerdown: (event) => event.button === 0 && this.drag(event),
        ondblclick: (event) => event.target.closest(".canvas") && this.zoom(null),
        onwheel: (event) => (event.ctrlKey || event.metaKey) && this.turnWheel(event),
      },
      plots.slice(0, PLOTS_ABOVE_LANES),
      this.lanes.element,
      this.waterfall,
      plots.slice(PLOTS_ABOVE_LANES),
      this.selection,
    );
    return this.area;
  }

  // How far along the axis the pointer is, from 0 to 1.
  shareAt({ clientX }) {
    const { left, width } = this.area.getBoundingClientRect();

    return clamp((clientX - left - AXIS_WIDTH) / (width - AXIS_WIDTH - AXIS_MARGIN), 0, 1);
  }

  timeAt(share) {
    return this.range[0] + share * (this.range[1] - this.range[0]);
  }

  // The pointer is captured only once it has moved, so that a click still reaches its target.
  drag(press) {
    const { area, selection } = this;
    const sharesTo = (event) => [press, event].map((it) => this.shareAt(it)).sort((a, b) => a - b);

    area.onpointermove = (event) => {
      if (!event.buttons || Math.abs(event.clientX - press.clientX) < DRAG_PIXELS_MIN) return;
      area.setPointerCapture(event.pointerId);
      sharesTo(event).forEach((share, i) =>
        selection.style.setProperty(i ? "--to" : "--from", share),
      );
      selection.hidden = false;
    };
    area.onpointerup = area.onpointercancel = (event) => {
      const [from, to] = sharesTo(event).map((share) => this.timeAt(share));

      if (!selection.hidden && event.type === "pointerup" && from < to) this.zoom([from, to]);
      selection.hidden = true;
      area.onpointermove = null;
    };
  }

  turnWheel(event) {
    const scale = 2 ** clamp(event.deltaY / 200, -1, 1);
    const fixed = this.timeAt(this.shareAt(event));

    event.preventDefault();
    this.zoom(this.range.map((time) => fixed + scale * (time - fixed)));
  }

  // Without a chart, what is there is stretched to the range.
  show(range, chart) {
    const { clock } = this.view;
    const [from, to] = (this.range = range);
    const tick = ([at, label]) =>
      h("span", { style: { left: `${(100 * (at - from)) / (to - from)}%` } }, label);
    const decimals = Math.max(decimalsFor((to - from) / 10), 3);

    fill(this.wallTimes, `${clock.day(from)} ${clock.between(range)}`);
    fill(this.seconds, range.map((time) => `${time.toFixed(decimals)} s`).join(" – "));
    fill(this.ruler, h("span.zone", clock.zone(from)), h(".marks", clock.ticks(range).map(tick)));
    this.waterfall.setAttribute("aria-busy", !chart);
    for (const track of [...this.plots, this.lanes]) track.show(range, chart);
    if (chart) this.showRows(chart);
  }

  showRows({ requests, batches }) {
    const { view } = this;
    const hadFocus = this.waterfall.contains(document.activeElement);
    const open = (batch) => this.choose(batchExtent(batch), batch.id);

    fill(
      this.waterfall,
      waterfall(requests, this.range, (it) => view.panel.openRequest(it)),
    );
    fill(this.batches, batchTable(view, batches, open));
    if (hadFocus) this.card.focus({ preventScroll: true });
  }

  move(shift, scale) {
    const [from, to] = this.range;
    const middle = (from + to) / 2 + shift * (to - from);
    const half = (scale * (to - from)) / 2;

    this.zoom([middle - half, middle + half]);
  }

  // The nearest range within the session, or null for all of it.
  fit(wanted) {
    const width = Math.max(wanted ? wanted[1] - wanted[0] : Infinity, RANGE_MIN_S);

    if (width >= this.length_s) return null;

    const from = clamp(wanted[0], 0, this.length_s - width);
    return [from, from + width].map((time) => +time.toFixed(6));
  }

  // The diagnosis waits for the chart, which it would otherwise slow down.
  zoom(wanted) {
    const part = this.fit(wanted);
    const range = part ?? [0, this.length_s];
    const delay_ms = performance.now() - this.zoomedAt < REPEAT_MS ? REPEAT_MS : 0;
    const drawn = this.status.load(async (signal) => {
      const chart = part ? await this.view.source.chart(part, signal) : this.whole;

      if (!signal.aborted) this.show(range, chart);
    }, pause(delay_ms));
    const afterChart = drawn.then(() => pause(part ? SETTLE_MS : 0));

    this.zoomedAt = performance.now();
    amendAddress({ from: part?.[0], to: part?.[1] });
    this.show(range, null);
    this.diagnosis.load((signal) => rangeDiagnosis(this.view, part, signal), afterChart);
    this.flame.show(part, afterChart);
  }

  choose(range, batch) {
    this.view.reveal(range, 0);
    this.lanes.element.scrollIntoView({ block: "nearest" });
    if (batch) this.view.panel.openBatch(batch);
  }
}

function timelineTab(view) {
  return slot(view, async () => {
    const whole = await view.source.chart(null);

    if (!Object.keys(whole.series).length && !whole.lanes.length && !whole.requests.total)
      return h("p.notice", t("This session has nothing to draw over time."));
    view.explorer = new Explorer(view, whole);
    return view.explorer.element;
  });
}
