// What the recorder remembers. A range leads to what was unusual in it, and to its saved sessions.

const HISTORY_MS = 15000;
const HISTORY_RANGE_MIN_S = 60;
const HISTORY_EVENTS_MAX = 50;
const AROUND_EVENT_S = 300;
const HISTORY_AGES = [
  ["1h", "1 hour"],
  ["6h", "6 hours"],
  ["24h", "24 hours"],
  ["7d", "7 days"],
  ["30d", "30 days"],
];

function latencyTrend(key) {
  return [
    [(it) => it[key].p50, "p50", "blue"],
    [(it) => it[key].p99, "p99", "orange"],
  ];
}

// A line is [value of an interval, label, colour].
const TRENDS = [
  ["Requests per second", [[(it) => it.requests_per_s, "mean", "teal"]]],
  ["Time to first token, ms", latencyTrend("ttft_ms")],
  ["Time per output token, ms", latencyTrend("tpot_ms")],
  ["AI Core, %", [[(it) => it.devices.aicore_util_pct, "mean", "purple"]], "isOfDevices"],
];

// The address holds the range, as the route takes it: `from` is an age, or like `to` a time.
const historyQuery = () => {
  const { query } = readAddress();
  const names = ["from", "to", "instance", "baseline_from", "baseline_to"];

  return Object.fromEntries(names.map((name) => [name, query.get(name)]));
};

function unusualList(differences, hasBaseline) {
  const ifNone = differences ? t("Nothing stands out.") : t("There is too little history to tell.");

  return [
    h("h3", hasBaseline ? t("Different from the baseline") : t("Different from usual")),
    warningList(differences?.map((it) => it.message) ?? []) ?? note(ifNone),
  ];
}

function rangeSessions(sessions) {
  const columns = [
    [t("Name"), sessionLink],
    [t("Started"), (it) => date(it.started_at), "time"],
    figure(t("Length"), (it) => withUnit("s")(it.duration_s)),
  ];
  const rows = [...sessions].reverse();

  return [
    h("h3", t("Saved sessions of this range")),
    rows.length ? h(".short", table(columns, rows)) : note(t("None was saved.")),
  ];
}

function rangeEvents(events, select) {
  const around = (time) => select([time - AROUND_EVENT_S, time + AROUND_EVENT_S]);
  const kind = ({ kind, trigger, count, saved }) => [
    trigger ? wordFor("trigger", trigger) : wordFor("event", kind),
    count > 1 && ` × ${number(count)}`,
    saved && badge(t("saved")),
  ];
  const columns = [
    [t("When"), ({ time }) => linkButton(date(time), () => around(unixSeconds(time))), "time"],
    [t("Event"), kind, "time"],
    [t("Instance"), (it) => it.instance],
    ["", (it) => translate(it.message)],
  ];
  const shown = events.slice(-HISTORY_EVENTS_MAX).reverse();
  const ifCut = t("The latest {} of {}. Zoom in for the others.", shown.length, events.length);

  if (!events.length) return null;
  return [
    h("h3", t("Events")),
    h(".short", table(columns, shown)),
    shown.length < events.length && note(ifCut),
  ];
}

function rangeTiles({ total, usual }) {
  const beside = (label, format, read) =>
    tile(label, format(read(total)), usual && t("against {}", format(read(usual))));

  return h(
    ".tiles",
    tile(
      t("Requests"),
      number(total.requests),
      t("{} min recorded", number(total.recorded_s / 60)),
    ),
    beside(t("Output tokens/s"), number, (it) => it.output_tokens_per_s),
    beside("TTFT p50", duration, (it) => it.ttft_ms.p50),
    beside("TTFT p99", duration, (it) => it.ttft_ms.p99),
    beside("TPOT p50", duration, (it) => it.tpot_ms.p50),
    beside("TPOT p99", duration, (it) => it.tpot_ms.p99),
  );
}

class HistoryCard {
  constructor(signal) {
    const select = (range) => this.select(range);

    this.trends = TRENDS.map((spec) => newTrend(spec, select, signal));
    this.plots = h(
      ".halves",
      { hidden: true },
      this.trends.map((trend) => trend.element),
    );
    this.controls = h(".files");
    for (const id of ["figures", "unusual", "saved", "events", "ledger"])
      this[id] = h("div", { id: `history-${id}` });
    this.findings = h(
      "div",
      { hidden: true },
      h(".halves", this.unusual, this.saved),
      this.events,
      h("details", h("summary.note", t("Where the time went")), this.ledger),
    );
    this.showControls([]);
    this.panel = new LivePanel(
      [this.figures, this.plots, this.findings],
      HISTORY_MS,
      signal,
      async (get) => this.show(await get("history", historyQuery())),
    );
    this.element = h(
      "section.card",
      { id: "history" },
      h(".toolbar", h("h2", t("History")), this.controls),
      this.panel.element,
    );
  }

  change(query) {
    amendAddress(query);
    this.showControls(this.answer?.instances ?? []);
    this.panel.refresh();
  }

  // In Unix seconds; it grows to whole minutes. Null is the last hour.
  select(range) {
    const minute = (round, time) => HISTORY_RANGE_MIN_S * round(time / HISTORY_RANGE_MIN_S);

    this.change({
      from: range && minute(Math.floor, range[0]),
      to: range && minute(Math.ceil, range[1]),
    });
  }

  showControls(known) {
    const { from, instance } = historyQuery();
    const names = [...new Set([...known, instance].filter(Boolean))];
    const age = ([value, label]) =>
      button(t(label), () => this.change({ from: value, to: null }), {
        "aria-pressed": `${value === (from ?? "1h")}`,
        "aria-label": t(label),
      });
    const options = [["", t("All instances")], ...names.map((name) => [name, name])];
    const onchange = ({ target }) => this.change({ instance: target.value || null });

    refill(this.controls, [from, instance, names], () => [
      (names.length > 1 || !!instance) &&
        labelled(t("Instance"), dropdown("instance", options, instance, onchange)),
      h(".toolbar", HISTORY_AGES.map(age)),
    ]);
  }

  rangeNote({ from, to }) {
    const { baseline_from, baseline_to } = historyQuery();
    const baseline = (baseline_from, baseline_to) => () =>
      this.change({ baseline_from, baseline_to });

    return note(
      h(
        "span",
        { id: "history-range" },
        `${date(from)} – ${date(to)} ${new Clock({ started_at: to }).zone()}`,
      ),
      " · ",
      t("Drag over a chart to choose a range."),
      button(t("Use as the baseline"), baseline(from, to), { id: "baseline" }),
      baseline_from && [
        t("Baseline: {} – {}", date(baseline_from), date(baseline_to)),
        button(t("Clear"), baseline(null, null)),
      ],
    );
  }

  show(answer) {
    const query = historyQuery();
    const isEmpty = !answer.intervals.length;
    const ifEmpty = answer.recording
      ? t("Nothing was recorded in this range.")
      : t("Nothing was recorded in this range. The history is kept while the recorder is on.");

    this.answer = answer;
    this.showControls(answer.instances);
    this.plots.hidden = isEmpty;
    for (const trend of this.trends) trend.show(answer);
    refill(this.figures, [answer, query], () => [
      this.rangeNote(answer),
      warningList(answer.warnings),
      isEmpty ? h("p", ifEmpty) : rangeTiles(answer),
    ]);
    refill(this.unusual, [answer.differences, !!query.baseline_from], (it) => unusualList(...it));
    refill(this.saved, answer.sessions, rangeSessions);
    refill(this.ledger, answer.total.ledger, (ledger) => ledgerSides(ledger));
    refill(this.events, answer.events, (all) => rangeEvents(all, (range) => this.select(range)));
    this.findings.hidden = isEmpty && !answer.sessions.length && !answer.events.length;
  }
}
