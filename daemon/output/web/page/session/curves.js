// A plan's answer: latency against load, the capacity, and the figures that it predicts.

const CURVE_HEIGHT = 240;
const CURVE_LATENCIES = [
  ["ttft_ms", "TTFT", "ttft_limit"],
  ["tpot_ms", "TPOT", "tpot_limit"],
];
const PLAN_FIGURES = [
  ["TTFT p50", (it) => it.ttft_ms.p50, duration],
  ["TTFT p99", (it) => it.ttft_ms.p99, duration],
  ["TPOT p50", (it) => it.tpot_ms.p50, duration],
  ["TPOT p99", (it) => it.tpot_ms.p99, duration],
  ["End to end p50", (it) => it.e2e_ms.p50, duration],
  ["Requests per second", (it) => it.throughput.requests_per_s, number],
  ["Output tokens/s", (it) => it.throughput.output_tokens_per_s, number],
];

// A curve is {label, colour, capacity}.
function curvePlot([key, name, limitName], curves, measured, question, signal) {
  const { percentile } = curves[0].capacity;
  const rates = curves.flatMap(({ capacity }) => capacity.curve.map((it) => it.requests_per_s));
  const limit = +question[limitName];
  const lines = [
    ...curves.map(({ capacity: { curve }, ...line }) => ({
      ...line,
      data: [curve.map((it) => it.requests_per_s), curve.map((it) => it[key])],
    })),
    {
      label: t("Measured"),
      colour: "ink",
      size: 10,
      data: [[measured.throughput.requests_per_s], [measured[key][percentile]]],
    },
    limit > 0 && {
      label: t("Limit"),
      colour: "red",
      dash: [5, 5],
      size: 0,
      data: [
        [0, Math.max(...rates)],
        [limit, limit],
      ],
    },
  ].filter(Boolean);
  const series = ({ colour, dash, size = 5 }) => ({
    stroke: colourOf(colour),
    width: 2,
    dash,
    spanGaps: true,
    points: { show: size > 0, size, width: 0, fill: colourOf(colour) },
  });
  const title = t("{} {} in ms, against requests per second", name, percentile);
  const canvas = h(".canvas", { role: "img", "aria-label": title });
  const options = {
    height: CURVE_HEIGHT,
    scales: { x: { time: false, range: fromZero }, y: { range: fromZero } },
    axes: [
      { ...axisStyle(), size: 28 },
      { ...axisStyle(), size: 60 },
    ],
    series: [{}, ...lines.map(series)],
    cursor: { show: false },
  };

  mountPlot(canvas, options, uPlot.join(lines.map(({ data }) => data)), signal);
  return h(
    "figure.plot",
    h("figcaption", title),
    canvas,
    h(
      "p.keys",
      lines.map(({ label, colour }) => h("span.key", swatch(colour), label)),
    ),
  );
}

function capacityTile({ label, colour, capacity }) {
  const { requests_per_s, low, high, bound_by, setting, replicas_needed } = capacity;
  const facts = [
    `${number(low)} – ${number(high)}`,
    t(`bound.${bound_by}`),
    setting && t("requests wait for {}", translate(setting)),
    replicas_needed && t("{} replicas for the given rate", replicas_needed),
  ];

  return tile(
    [swatch(colour), t("Capacity"), " · ", label],
    `${number(requests_per_s)} ${t("requests/s")}`,
    dotted(facts),
  );
}

function curveTable(curves) {
  const points = curves.flatMap(({ label, capacity }) =>
    capacity.curve.map((it) => ({ ...it, label })),
  );
  const columns = [
    ["", (point) => point.label],
    figure(t("Requests per second"), (point) => number(point.requests_per_s)),
    ...CURVE_LATENCIES.map(([key, name]) => figure(name, (point) => duration(point[key]))),
  ];

  return h(
    "details.note",
    { id: "points" },
    h("summary", t("The curves' points")),
    table(columns, points),
  );
}

function planFigures({ measured, replayed, predicted }) {
  const column = (title, figures) => figure(title, ([, read, format]) => format(read(figures)));
  const interval = ([, read, format]) =>
    [predicted.interval.low, predicted.interval.high].map((it) => format(read(it))).join(" – ");
  const columns = [
    ["", ([name]) => t(name)],
    column(t("Measured"), measured),
    replayed && column(t("Replayed"), replayed),
    predicted && column(t("Predicted"), predicted),
    predicted && figure(t("90 % interval"), interval),
  ];

  return h("div", { id: "figures" }, table(columns.filter(Boolean), PLAN_FIGURES));
}

function bestSettings({ settings, flags }, adopt) {
  const changes = Object.entries(settings).map(([name, value]) => `${name}=${value}`);

  if (!changes.length)
    return h(
      "p.notice",
      { id: "best" },
      t("No change of the scheduler's limits raises the capacity."),
    );
  return h(
    "p.notice",
    { id: "best" },
    t("The best settings:"),
    " ",
    h("code", flags ?? changes.join(" ")),
    button(t("Try it"), () => adopt(settings)),
  );
}

// `tried` has the user's changes, and is the same plan if there are none.
function planAnswer(recorded, tried, question, adopt, signal) {
  const { optimized, measured } = tried;
  const isChanged = question.set || question.replicas;
  const curves = [
    { label: t("As recorded"), colour: "blue", capacity: (isChanged ? recorded : tried).capacity },
    { label: t("With your changes"), colour: "orange", capacity: isChanged && tried.capacity },
    { label: t("With the best settings"), colour: "teal", capacity: optimized?.capacity },
  ].filter(({ capacity }) => capacity);
  const plots = () =>
    CURVE_LATENCIES.map((it) => curvePlot(it, curves, measured, question, signal));

  return [
    tried.cannot_tell &&
      h(
        "p.notice",
        { id: "cannot-tell" },
        t("The plan cannot tell: {}", translate(tried.cannot_tell)),
      ),
    optimized && bestSettings(optimized, adopt),
    curves.length > 0 && [
      h(".tiles", { id: "capacity" }, curves.map(capacityTile)),
      card("curves", t("Latency against load"), h(".curves", plots()), curveTable(curves)),
    ],
    measured &&
      card(
        "prediction",
        t("At this load"),
        planFigures(tried),
        tried.to_narrow && note(translate(tried.to_narrow)),
      ),
  ];
}
