// The charts that share a session's time axis.

const AXIS_WIDTH = 64; // as --axis in the style sheet, so that the waterfall lines up
const PLOT_HEIGHT = 104;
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

function plotData({ lines }, { series, from_s, to_s }) {
  const count = Object.values(series)[0]?.length ?? 1;
  const slice_s = (to_s - from_s) / count;
  const events = lines[0][0].endsWith("_per_s")
    ? sum(series[lines[0][0]] ?? []) * slice_s
    : Infinity;
  const factor = Math.ceil(clamp((EVENTS_PER_POINT * count) / events, 1, Math.max(count / 20, 1)));
  const values = lines.map(([name]) => coarsen(name, series[name] ?? Array(count), factor));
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

function plotAxes() {
  const axis = {
    stroke: colourOf("muted"),
    font: "11px system-ui, sans-serif",
    grid: { stroke: colourOf("line"), width: 1 },
    ticks: { show: false },
  };
  const seconds = (_, ticks) => ticks.map((tick) => `${+tick.toFixed(6)} s`);

  return [
    { ...axis, size: 24, gap: 7, space: 90, values: seconds },
    { ...axis, size: AXIS_WIDTH, space: 22, values: (_, ticks) => ticks.map(number) },
  ];
}

function plotOptions(spec, readouts, zoom) {
  const line = ([, , colour]) => ({
    stroke: colourOf(colour),
    width: 1.5,
    gaps: longGaps,
    points: { show: !!spec.hasDots, size: 4.5, width: 0, fill: colourOf(colour) },
    ...(spec.hasDots && { paths: () => null }),
  });
  const readOut = ({ cursor, data }) =>
    readouts.forEach((readout, i) => {
      const value = data[i + 1][cursor.idxs?.[i + 1]];
      readout.textContent = value == null ? "" : number(value);
    });
  const select = (plot) => {
    const { left, width } = plot.select;

    plot.setSelect({ left: 0, width: 0 }, false);
    if (width > 3) zoom([plot.posToVal(left, "x"), plot.posToVal(left + width, "x")]);
  };

  return {
    width: 600,
    height: PLOT_HEIGHT,
    padding: [6, 24, 0, 0],
    legend: { show: false },
    scales: { x: { time: false }, y: { range: (_, min, max) => [0, 1.08 * max || 1] } },
    axes: plotAxes(),
    series: [{}, ...spec.lines.map(line)],
    cursor: {
      y: false,
      dataIdx: nearestKnown,
      drag: { setScale: false },
      bind: { dblclick: () => () => zoom(null) },
      sync: {
        key: "time",
        filters: { pub: (type) => type === "mousemove" || type === "mouseleave" },
      },
    },
    hooks: { setCursor: [readOut], setSelect: [select] },
  };
}

function newPlot(whole, chart, zoom, signal) {
  const spec = { ...whole, lines: whole.lines.filter(([name]) => chart.series[name]) };
  const readouts = spec.lines.map(() => h("b"));
  const key = ([, label, colour], i) => h("span.key", swatch(colour), t(label), readouts[i]);
  const canvas = h(".canvas", { role: "img", "aria-label": t(spec.title) });
  const plot = new uPlot(plotOptions(spec, readouts, zoom), plotData(spec, chart), canvas);
  const resizer = new ResizeObserver(() =>
    plot.setSize({ width: canvas.clientWidth, height: PLOT_HEIGHT }),
  );
  const title = h("span", t(spec.title), simulatedBadge(spec.isOfDevices && chart.simulated));

  resizer.observe(canvas);
  signal.addEventListener("abort", () => (resizer.disconnect(), plot.destroy()));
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

function newPlots(chart, zoom, signal) {
  const hasData = ({ lines }) => lines.some(([name]) => chart.series[name]);

  return PLOTS.filter(hasData).map((spec) => newPlot(spec, chart, zoom, signal));
}
