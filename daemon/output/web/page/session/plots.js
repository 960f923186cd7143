// The charts that share a session's time axis.

const AXIS_WIDTH = 120; // these two as in the style sheet, so that the lanes line up
const AXIS_MARGIN = 24;
const PLOT_HEIGHT = 76;
const GAP_S = 2.5; // a longer silence breaks a line
const EVENTS_PER_POINT = 8; // fewer make a rate jump between nothing and a lot

const extremes = (name) => [
  [`${name}_max`, "highest", "blue"],
  [`${name}_min`, "lowest", "teal"],
];

// A line is [series, label, colour].
const PLOTS = [
  {
    title: "Requests per second",
    lines: [
      ["arrived_per_s", "arrived", "blue"],
      ["finished_per_s", "finished", "teal"],
    ],
  },
  {
    title: "Time to first token, ms",
    hasDots: true,
    lines: [
      ["queue_ms_max", "queued", "grey"],
      ["ttft_ms_max", "TTFT", "orange"],
    ],
  },
  { title: "Time per output token, ms", hasDots: true, lines: [["tpot_ms_max", "TPOT", "blue"]] },
  {
    title: "Step time, ms",
    hasDots: true,
    lines: [
      ["prefill_step_ms_max", "with prefill", "orange"],
      ["decode_step_ms_max", "decode", "blue"],
    ],
  },
  {
    title: "Requests in the scheduler",
    lines: [
      ["batch_size_max", "batch size", "teal"],
      ["running_max", "running", "blue"],
      ["waiting_max", "waiting", "orange"],
    ],
  },
  { title: "KV cache in use, %", lines: [["kv_pct_max", "highest", "purple"]] },
  { title: "AI Core, %", isOfDevices: true, lines: extremes("aicore_pct") },
  { title: "HBM in use, MiB", isOfDevices: true, lines: extremes("hbm_mib") },
  { title: "Power, W", isOfDevices: true, lines: extremes("power_w") },
  { title: "Host CPU, %", lines: [["host_cpu_pct_max", "highest", "grey"]] },
];

const colourOf = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

// Joins each `factor` slices of a series, in the way that its name tells.
function coarsen(name, values, factor) {
  const join = name.endsWith("_per_s")
    ? (known) => sum(known) / known.length
    : (known) => Math[name.slice(-3)](...known);

  if (factor === 1) return values;
  return Array.from({ length: Math.ceil(values.length / factor) }, (_, i) => {
    const known = values.slice(i * factor, (i + 1) * factor).filter((value) => value != null);
    return known.length ? join(known) : null;
  });
}

function plotData({ lines }, { series, from_s, to_s }) {
  const count = Object.values(series)[0]?.length ?? 1;
  const slice_s = (to_s - from_s) / count;
  const events = lines[0][0].endsWith("_per_s")
    ? sum(series[lines[0][0]] ?? []) * slice_s
    : Infinity;
  const factor = Math.ceil(clamp((EVENTS_PER_POINT * count) / events, 1, Math.max(count / 20, 1)));
  const values = lines.map(([name]) =>
    coarsen(name, series[name] ?? Array(count).fill(null), factor),
  );
  const middle = (i) => (i * factor + Math.min((i + 1) * factor, count)) / 2;

  return [values[0].map((_, i) => from_s + middle(i) * slice_s), ...values];
}

function longGaps(plot, series, first, last, gaps) {
  const [times] = plot.data;
  const least_s = Math.max(GAP_S, 3 * (times[1] - times[0]));

  return gaps.filter(
    ([a, b]) => plot.posToVal(b, "x", true) - plot.posToVal(a, "x", true) > least_s,
  );
}

// The legend shows the nearest value, since most slices of a sparse series have none.
function nearestKnown(plot, series, index) {
  const values = plot.data[series];

  for (let away = 0; away < 8; away++)
    for (const at of [index - away, index + away]) if (values[at] != null) return at;
  return index;
}

const axisStyle = () => ({
  stroke: colourOf("muted"),
  font: "11px system-ui, sans-serif",
  grid: { stroke: colourOf("line"), width: 1 },
  ticks: { show: false },
  values: (_, ticks) => ticks.map(number),
});

const fromZero = (_, min, max) => [0, 1.08 * max || 1];

// A plot as wide as its element, until the signal ends it.
function mountPlot(element, options, data, signal) {
  const plot = new uPlot({ width: 600, legend: { show: false }, ...options }, data, element);
  const resizer = new ResizeObserver(() => {
    if (element.clientWidth) plot.setSize({ width: element.clientWidth, height: options.height });
  });

  resizer.observe(element);
  signal.addEventListener("abort", () => (resizer.disconnect(), plot.destroy()));
  return plot;
}

// The timeline has the ruler and takes the drags, for all that is on its axis.
function plotOptions(spec, readouts, clock) {
  const line = ([, , colour]) => ({
    stroke: colourOf(colour),
    width: 1.5,
    gaps: longGaps,
    points: { show: !!spec.hasDots, size: 4, width: 0, fill: colourOf(colour) },
    ...(spec.hasDots && { paths: () => null }),
  });
  const readOut = ({ cursor, data }) =>
    readouts.forEach((readout, i) => {
      const value = data[i + 1][cursor.idxs?.[i + 1]];
      readout.textContent = value == null ? "" : number(value);
    });
  const splits = (_, axis, from, to) => clock.ticks([from, to]).map(([seconds]) => seconds);

  return {
    height: PLOT_HEIGHT,
    padding: [6, AXIS_MARGIN, 0, 0],
    scales: { x: { time: false }, y: { range: fromZero } },
    axes: [
      { ...axisStyle(), size: 6, splits, values: () => [] },
      { ...axisStyle(), size: AXIS_WIDTH, space: 20 },
    ],
    series: [{}, ...spec.lines.map(line)],
    cursor: {
      y: false,
      dataIdx: nearestKnown,
      bind: { mousedown: () => null, dblclick: () => null },
      sync: { key: "time" },
    },
    hooks: { setCursor: [readOut] },
  };
}

function newPlot(view, whole, chart) {
  const spec = { ...whole, lines: whole.lines.filter(([name]) => chart.series[name]) };
  const readouts = spec.lines.map(() => h("b"));
  const key = ([, label, colour], i) => h("span.key", swatch(colour), t(label), readouts[i]);
  const canvas = h(".canvas", { role: "img", "aria-label": t(spec.title) });
  const options = plotOptions(spec, readouts, view.clock);
  const plot = mountPlot(canvas, options, plotData(spec, chart), view.signal);
  const title = h("span", t(spec.title), simulatedBadge(spec.isOfDevices && chart.simulated));

  return {
    element: h("figure.plot", h("figcaption", title, spec.lines.map(key)), canvas),
    // Without new data, the old is stretched until that comes.
    show([min, max], data) {
      plot.batch(() => {
        if (data) plot.setData(plotData(spec, data), false);
        plot.setScale("x", { min, max });
      });
    },
  };
}

function newPlots(view, chart) {
  const hasData = ({ lines }) => lines.some(([name]) => chart.series[name]);

  return PLOTS.filter(hasData).map((spec) => newPlot(view, spec, chart));
}
