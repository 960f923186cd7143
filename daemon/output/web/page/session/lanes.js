// The lanes of the timeline: each scheduler's steps, each rank's host, device and kernels, and the
// NPUs. From afar a lane's height is how busy it was; closer, it shows its blocks.

const LANE_HEIGHT = 16;
const BLOCK_PIXELS_MIN = 3; // on average, for steps to be drawn one by one
const LABEL_PIXELS_MIN = 36;
const OPEN_LANES_MAX = 48; // further groups begin folded

const LANE_COLOURS = {
  steps: "blue",
  host: "teal",
  device: "purple",
  kernels: "blue",
  communication: "orange",
  npu: "green",
};
const BLOCK_COLOURS = {
  prefill: "orange",
  mixed: "orange",
  device_wait: "line",
  unfinished: "red",
};

const laneKey = ({ kind, id }) => `${kind}/${id}`;
const isOfKernels = ({ kind }) => kind === "kernels" || kind === "communication";

function laneLabel({ kind, rank, device, pid }, hasTwin) {
  if (kind === "npu") return `NPU ${device}`;
  if (kind === "steps") return hasTwin ? `${t("lane.steps")} ${pid}` : t("lane.steps");

  const owner =
    rank != null ? `Rank ${rank}` : device != null ? `NPU ${device}` : pid && `PID ${pid}`;
  return [owner, t(`lane.${kind}`)].filter(Boolean).join(" ");
}

// A value for each pixel. A sample stands until the next, unless that is long in coming.
function sharesByPixel(shares, [from, to], range, width, isSampled) {
  const slice_s = (to - from) / shares.length;
  const sliceAt = (x) => (range[0] + (x * (range[1] - range[0])) / width - from) / slice_s;

  return Array.from({ length: width }, (_, x) => {
    const first = Math.max(Math.floor(sliceAt(x)), 0);
    const end = Math.max(Math.ceil(sliceAt(x + 1)), 0);
    const known = shares.slice(first, end).filter((share) => share != null);

    if (known.length) return isSampled ? Math.max(...known) : sum(known) / known.length;
    if (!isSampled || first >= shares.length) return null;
    for (let i = first - 1; i >= 0 && (first - i) * slice_s < GAP_S; i--)
      if (shares[i] != null) return shares[i];
    return null;
  });
}

class Lane {
  constructor(facts, label, colours) {
    Object.assign(this, { facts, label, colours, isOfKernels: isOfKernels(facts) });
    this.canvas = h("canvas", { role: "img", "aria-label": label });
    this.element = h(
      ".lane",
      { "data-kind": facts.kind },
      h("span.note", { title: label }, label),
      this.canvas,
    );
  }

  take(chart) {
    this.data = chart.lanes.find((lane) => laneKey(lane) === laneKey(this.facts));
    this.dataRange = chart.laneRange ?? [chart.from_s, chart.to_s];
    this.blocks = this.data?.blocks?.map(([start, end, name, batch]) => ({
      range: [start, end],
      name: chart.block_names[name],
      batch,
    }));
  }

  draw(range, width) {
    const inside = this.blocks?.filter((block) => overlaps(block.range, range));
    const most = this.isOfKernels ? 4 * width : width / BLOCK_PIXELS_MIN;
    const pen = this.canvas.getContext("2d");

    Object.assign(this, { range, width, drawn: inside?.length <= most ? inside : null });
    this.element.dataset.blocks = this.drawn?.length ?? "";
    this.canvas.width = width * devicePixelRatio;
    this.canvas.height = LANE_HEIGHT * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    if (this.drawn) this.drawBlocks(pen);
    else if (this.data) this.drawShares(pen);
  }

  drawShares(pen) {
    const { kind, busy_pct, prefill_pct } = this.data;
    const byPixel = (shares) =>
      sharesByPixel(shares, this.dataRange, this.range, this.width, kind === "npu");
    const paint = (shares, colour) => {
      pen.fillStyle = this.colours(colour);
      shares.forEach(
        (share, x) =>
          share && pen.fillRect(x, LANE_HEIGHT, 1, -Math.max((LANE_HEIGHT * share) / 100, 1)),
      );
    };

    paint((this.shares = byPixel(busy_pct)), LANE_COLOURS[kind]);
    if (prefill_pct) paint(byPixel(prefill_pct), BLOCK_COLOURS.prefill);
  }

  pixelsOf({ range }) {
    const [from, to] = this.range;
    return range.map((time) => clamp(((time - from) / (to - from)) * this.width, 0, this.width));
  }

  nameOf({ name }) {
    return this.isOfKernels ? name : t(name);
  }

  drawBlocks(pen) {
    pen.font = "10px system-ui, sans-serif";
    pen.textBaseline = "middle";
    for (const block of this.drawn) {
      const [left, right] = this.pixelsOf(block);
      const width =
        right - left > BLOCK_PIXELS_MIN ? right - left - 1 : Math.max(right - left, 0.5);
      const colour =
        (!this.isOfKernels && BLOCK_COLOURS[block.name]) || LANE_COLOURS[this.facts.kind];

      pen.fillStyle = this.colours(colour);
      pen.fillRect(left, 0, width, LANE_HEIGHT);
      if (width < LABEL_PIXELS_MIN) continue;
      pen.save();
      pen.beginPath();
      pen.rect(left, 0, width - 2, LANE_HEIGHT);
      pen.clip();
      pen.fillStyle = this.colours(colour === "line" ? "muted" : "card");
      pen.fillText(this.nameOf(block), left + 3, LANE_HEIGHT / 2 + 1);
      pen.restore();
    }
  }

  // The one under a pixel, or else one beside it that is too thin to hit.
  blockAt(x) {
    const within = (slack) => (block) => {
      const [left, right] = this.pixelsOf(block);
      return x >= left - slack && x <= right + slack;
    };

    return this.drawn?.find(within(0)) ?? this.drawn?.find(within(2));
  }

  describeAt(x, clock) {
    const block = this.blockAt(x);
    const share = this.data && !this.drawn ? this.shares[Math.floor(x)] : null;

    if (!block) return share == null ? "" : t("{}: {} % busy", this.label, Math.round(share));

    const [start, end] = block.range;
    const batch = block.batch && t("batch {}", block.batch);
    return dotted([
      this.nameOf(block),
      duration(1000 * (end - start)),
      clock.time(start, 6),
      batch,
    ]);
  }
}

function laneGroups(chart) {
  const groups = new Map();

  for (const lane of chart.lanes) {
    const owner = lane.kind === "npu" ? t("AI Core, %") : (lane.instance ?? t("Operators"));
    const title = dotted([owner, lane.node]);

    groups.set(title, [...(groups.get(title) ?? []), lane]);
  }
  return groups;
}

// `choose` gets the range of a block that was clicked, and its batch if it is a step.
class Lanes {
  constructor(view, whole, choose) {
    const known = {};
    let count = 0;

    Object.assign(this, { view, choose, lanes: [], tip: h(".tip", { hidden: true }) });
    this.colours = (name) => (known[name] ??= colourOf(name));

    const groups = [...laneGroups(whole)].map(([title, lanes]) => {
      const simulated = simulatedBadge(lanes[0].kind === "npu" && whole.simulated);
      const hasTwins = lanes.filter(({ kind }) => kind === "steps").length > 1;
      const open = count < OPEN_LANES_MAX;

      count += lanes.length;
      return h(
        "details",
        { open, ontoggle: () => this.draw() },
        h("summary", title, simulated),
        lanes.map((lane) => this.addLane(lane, hasTwins)),
      );
    });

    this.element = h(
      "figure.plot",
      { id: "lanes", hidden: !groups.length },
      h(
        "figcaption",
        h(
          "span",
          t("Lanes"),
          h("span.note", t("Height is how busy. Zoom in for steps, and click one.")),
        ),
        this.keys(),
      ),
      groups,
      whole.has_more_lanes &&
        note(t("There are more lanes than fit here. The trace has them all.")),
      this.tip,
    );
    this.resizer = new ResizeObserver(() => this.draw());
    this.resizer.observe(this.element);
    view.signal.addEventListener("abort", () => this.resizer.disconnect());
  }

  keys() {
    const hasSteps = this.lanes.some(({ facts }) => facts.kind === "steps");
    const key = ([label, colour]) => h("span.key", swatch(colour), t(label));

    return (
      hasSteps &&
      [
        ["with prefill", "orange"],
        ["decode", "blue"],
      ].map(key)
    );
  }

  addLane(facts, hasTwin) {
    const lane = new Lane(facts, laneLabel(facts, hasTwin), this.colours);

    lane.canvas.onmousemove = (event) =>
      this.showTip(lane.describeAt(event.offsetX, this.view.clock), event);
    lane.canvas.onmouseleave = () => (this.tip.hidden = true);
    lane.canvas.onclick = (event) => this.click(lane, lane.blockAt(event.offsetX));
    this.lanes.push(lane);
    return lane.element;
  }

  showTip(text, { clientX, clientY }) {
    Object.assign(this.tip, { hidden: !text, textContent: text });
    Object.assign(this.tip.style, { left: `${clientX + 12}px`, top: `${clientY + 16}px` });
  }

  // A step reaches from its scheduling to the end of its last rank.
  click(lane, block) {
    if (!block) return;
    if (lane.isOfKernels || !block.batch) return this.choose(block.range);

    const steps = this.lanes.flatMap((it) => (it.isOfKernels ? [] : (it.blocks ?? [])));
    const times = steps.filter(({ batch }) => batch === block.batch).flatMap(({ range }) => range);
    this.choose([Math.min(...times), Math.max(...times)], block.batch);
  }

  show(range, chart) {
    this.range = range;
    if (chart) for (const lane of this.lanes) lane.take(chart);
    this.draw();
  }

  draw() {
    const width = this.element.clientWidth - AXIS_WIDTH - AXIS_MARGIN;

    for (const lane of this.lanes)
      if (width > 0 && lane.element.parentElement.open) lane.draw(this.range, width);
  }
}
