// What a session opens on: its diagnosis, and then its figures, receipt and distributions.

const LATENCIES = [
  ["ttft_ms", "TTFT"],
  ["tpot_ms", "TPOT"],
  ["frontend_ms", "Front end"],
  ["pickup_ms", "Pickup"],
  ["queue_ms", "Queue time"],
  ["e2e_ms", "End to end"],
  ["itl_ms", "ITL"],
];

const hasRequests = ({ requests: it }) => it.finished + it.aborted + it.failed + it.partial > 0;

function headline(summary) {
  const { requests, throughput, energy } = summary;
  const latency = (name, it) => tile(`${t(name)} p50`, duration(it.p50), `p99 ${duration(it.p99)}`);
  const others = ["aborted", "failed", "partial"]
    .filter((outcome) => requests[outcome])
    .map((outcome) => `${number(requests[outcome])} ${t(outcome)}`);

  return h(
    ".tiles",
    { id: "headline" },
    tile(t("Requests finished"), number(requests.finished), others.join(" · ")),
    latency("TTFT", summary.ttft_ms),
    latency("TPOT", summary.tpot_ms),
    latency("End to end", summary.e2e_ms),
    tile(
      t("Output tokens/s"),
      number(throughput.output_tokens_per_s),
      `${number(throughput.requests_per_s)} ${t("requests/s")}`,
    ),
    energy?.joules_per_output_token != null &&
      tile(t("Energy per token"), withUnit("J")(energy.joules_per_output_token), [
        withUnit("W")(energy.mean_power_w),
        simulatedBadge(energy.simulated),
      ]),
  );
}

// These are in no percentile, and are often the worst.
function waitingNote({ waiting, oldest_waiting_ms: oldest }) {
  const text = "{} requests had no token yet at the end, the oldest after {}.";

  if (!waiting) return null;
  return h("p.notice", { id: "waiting" }, t(text, number(waiting), duration(oldest)));
}

function receiptCard({ events, warnings }) {
  const count = (name) => h("div", h(".value", number(events[name])), h(".note", t(name)));

  return card(
    "receipt",
    t("Receipt"),
    events.produced + events.stored > 0 &&
      h(".counts", ["produced", "stored", "dropped"].map(count)),
    warningList(warnings) ?? h("p.good", t("Every event is accounted for.")),
  );
}

function histogram(title, { from, to, counts }) {
  const edge = (i) => duration(from * (to / from) ** (i / counts.length));
  const most = Math.max(...counts);
  const column = (count, i) =>
    h("i", {
      title: `${edge(i)} – ${edge(i + 1)}: ${number(count)}`,
      style: { height: count ? `max(2px, ${(100 * count) / most}%)` : 0 },
    });

  return h(
    "figure.histogram",
    h("figcaption", title),
    h(".columns", { role: "img", "aria-label": title }, counts.map(column)),
    h(
      ".ticks.note",
      [0, 0.5, 1].map((at) => h("span", edge(at * counts.length))),
    ),
  );
}

function histograms(all) {
  return LATENCIES.map(([key, name]) => all[key] && histogram(t(name), all[key]));
}

function latencyTable(summary) {
  const statistic = (key) => figure(t(key), ([of]) => duration(of[key]));
  const [ttft, ...others] = LATENCIES.flatMap(([key, name]) =>
    summary[key] ? [[summary[key], name]] : [],
  );
  const burst = summary.opening_burst;
  const parts = burst && [
    [burst.ttft_ms, "TTFT of the opening burst"],
    [burst.later_ttft_ms, "TTFT after it"],
  ];

  return table(
    [
      ["", ([, name]) => t(name)],
      figure(t("count"), ([of]) => number(of.count)),
      ...["mean", "min", "p50", "p90", "p99", "max"].map(statistic),
    ],
    [ttft, ...(parts ?? []), ...others],
  );
}

// Instances, phases or nodes, which have the same figures.
function partsTable(parts, moreColumns = []) {
  const latency = (key, name, at) => figure(`${name} ${at}`, (part) => duration(part[key][at]));

  return table(
    [
      [t("Name"), (part) => part.name],
      ...moreColumns,
      figure(t("Requests finished"), (part) => number(part.requests.finished)),
      latency("ttft_ms", "TTFT", "p50"),
      latency("ttft_ms", "TTFT", "p99"),
      latency("tpot_ms", "TPOT", "p50"),
      latency("tpot_ms", "TPOT", "p99"),
      figure(t("Output tokens/s"), (part) => number(part.throughput.output_tokens_per_s)),
    ],
    parts,
  );
}

function nodesTable(nodes) {
  const offset = ({ clock_offset_ms: ms, clock_bound_ms: bound }) =>
    bound == null ? t("not measured") : `${ms.toFixed(3)} ± ${bound.toFixed(3)} ms`;

  return partsTable(nodes, [
    figure(t("Clock offset"), offset),
    figure(t("Prefilled for others"), (node) => number(node.prefilled_requests)),
  ]);
}

// Only a merged session's rows have a node.
function nodeColumn(rows) {
  return rows.some((row) => row.node != null) ? [[t("Node"), (row) => row.node]] : [];
}

// `read` gives a device's value of a metric.
function deviceColumns(read) {
  const reading = (title, metric, unit) =>
    figure(t(title), (device) => withUnit(unit)(read(device, metric)));
  const load = (device) => read(device, "npu.aicore_util_pct");

  return [
    ["NPU", (device) => device.id],
    [t("Model"), (device) => [device.model ?? UNKNOWN, simulatedBadge(device.simulated)]],
    reading("AI Core", "npu.aicore_util_pct", "%"),
    ["", (device) => (load(device) == null ? "" : stackedBar([[load(device) / 100, "blue"]]))],
    reading("HBM in use", "npu.hbm_used_mib", "MiB"),
    reading("Power", "npu.power_w", "W"),
    reading("Temperature", "npu.temperature_c", "°C"),
  ];
}

function summaryCards(view, summary) {
  const { nodes, instances, phases, devices } = summary;
  const mean = (device, metric) => device.counters[metric]?.mean;
  const deviceTable = () => table([...nodeColumn(devices), ...deviceColumns(mean)], devices);

  return [
    hasRequests(summary) && headline(summary),
    waitingNote(summary.requests),
    !hasRequests(summary) &&
      !summary.operators &&
      h("p.notice", { id: "empty" }, t("No request was recorded in this session.")),
    receiptCard(summary.receipt),
    hasRequests(summary) &&
      card(
        "latency",
        t("Latency"),
        h(".histograms", histograms(summary.histograms)),
        latencyTable(summary),
      ),
    nodes.length > 0 && card("nodes", t("Nodes"), nodesTable(nodes)),
    instances.length > 1 && card("instances", t("Instances"), partsTable(instances)),
    phases.length > 0 && card("phases", t("Phases"), partsTable(phases)),
    devices.length > 0 && card("devices", t("Devices, on average"), deviceTable()),
  ];
}

function overviewTab(view) {
  const { source, session } = view;

  return [
    slot(view, async () => diagnosisCards(view, await source.findings())),
    slot(view, async () => summaryCards(view, await source.summary())),
    !view.isReport && session.state !== "recording" && downloadCard(view),
  ];
}
