// The top of a session: its figures, findings, receipt and distributions.

const LATENCIES = [
  ["ttft_ms", "TTFT"],
  ["tpot_ms", "TPOT"],
  ["frontend_ms", "Front end"],
  ["pickup_ms", "Pickup"],
  ["queue_ms", "Queue time"],
  ["e2e_ms", "End to end"],
  ["itl_ms", "ITL"],
];

const countRequests = ({ requests: it }) => it.finished + it.aborted + it.failed + it.partial;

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

function evidenceList({ effects = [], ...clues }) {
  const shown = (value) => (typeof value === "object" ? JSON.stringify(value) : value);
  const lines = Object.entries(clues)
    .filter(([, value]) => value != null)
    .map(([name, value]) => `${name}: ${shown(value)}`);

  return h(
    "details.note",
    h("summary", t("Evidence")),
    h(
      "ul",
      [...lines, ...effects.map((effect) => effect.title)].map((line) => h("li", line)),
    ),
  );
}

function findingItem(finding, session, showRange) {
  const { start_s, end_s, share, requests } = finding;
  const facts = [
    finding.instance,
    start_s != null && date(Date.parse(session.started_at) + 1000 * start_s),
    finding.cost_ms > 0 && t("cost {}", duration(finding.cost_ms)),
    share != null && t("{} of the requests' time", percent(share)),
    requests != null && t("{} requests delayed", number(requests)),
  ];

  return h(
    "li.finding",
    h("p", badge(t(finding.severity), finding.severity), h("strong", finding.title)),
    h("p", finding.advice),
    note(
      facts.filter(Boolean).join(" · "),
      start_s != null &&
        end_s != null &&
        button(t("Show {} to {}", moment(start_s), moment(end_s)), () => showRange(start_s, end_s)),
    ),
    evidenceList(finding.evidence),
  );
}

function findingList({ verdict, findings, checked, not_checked = [] }, session, showRange) {
  return [
    verdict && h("p", verdict),
    findings.length
      ? h(
          "ul.findings",
          findings.map((finding) => findingItem(finding, session, showRange)),
        )
      : note(t("Nothing stands out.")),
    checked &&
      h(
        "details.note",
        h("summary", t("Rules: {} checked, {} not", checked.length, not_checked.length)),
        h(
          "ul",
          not_checked.map(({ rule, reason }) => h("li", `${rule}: ${reason}`)),
        ),
      ),
  ];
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
