// A diagnosis, of a session or of a range: its verdict, its ledger and its findings.

const STATE_TONES = { healthy: "good", at_capacity: "warning", degraded: "critical" };
const LEDGER_SHARE_MIN = 0.01;
const LEDGER_SIDES = [
  ["ttft_ms", "To the first token"],
  ["decode_ms", "Decoding"],
];

// Grey is waiting for a turn, teal is the way there, and red is time that steps lost.
const CAUSE_COLOURS = {
  frontend: "teal",
  handover: "teal",
  pickup: "teal",
  kv_transfer: "teal",
  remote_prefill: "teal",
  queued: "grey",
  token_budget_full: "grey",
  kv_full: "grey",
  adapter_wait: "grey",
  grammar_wait: "grey",
  scheduler_policy: "grey",
  prefill: "orange",
  decode: "blue",
  prefill_stall: "purple",
};

const causeColour = (cause) => CAUSE_COLOURS[cause] ?? "red";
const causeLabel = ({ cause }) => [swatch(causeColour(cause)), t(cause)];
const totalMs = (parts) => sum(parts.map(({ ms }) => ms));
const stateTag = (state) => badge(t(`state.${state}`), STATE_TONES[state]);

function causeBar(parts) {
  const total = totalMs(parts);

  return h(
    ".causes",
    stackedBar(parts.map(({ cause, ms }) => [ms / total, causeColour(cause), t(cause)])),
  );
}

// A verdict names its cause by the rule's key, which a program wants and a reader does not.
function verdictText({ verdict, findings: [first] }) {
  const text = translate(verdict);

  return first ? text.replace(first.rule, () => `“${ruleName(first.rule)}”`) : text;
}

const verdictLine = (diagnosis) =>
  h("p.verdict", stateTag(diagnosis.state), verdictText(diagnosis));

// Causes that are small for the slowest requests too share the last row.
function ledgerRows(entries, slowest) {
  const rows = entries.map((entry) => ({
    ...entry,
    slowest_ms: slowest.find(({ cause }) => cause === entry.cause)?.ms ?? 0,
  }));
  const isSmall = ({ ms, slowest_ms }) =>
    ms < LEDGER_SHARE_MIN * totalMs(entries) && slowest_ms <= LEDGER_SHARE_MIN * totalMs(slowest);
  const small = rows.filter(isSmall);
  const others = { small, ms: totalMs(small), slowest_ms: sum(small.map((it) => it.slowest_ms)) };

  return small.length > 1 ? [...rows.filter((row) => !isSmall(row)), others] : rows;
}

function ledgerSide(title, entries, slowest) {
  const total = totalMs(entries);
  const listOf = (small) => small.map(({ cause, ms }) => `${t(cause)}: ${duration(ms)}`).join("\n");
  const label = (row) =>
    row.small
      ? h("span", { title: listOf(row.small) }, swatch("line"), t("others"))
      : causeLabel(row);
  const columns = [
    [t("Where the time went"), label],
    figure(t("Mean"), ({ ms }) => duration(ms)),
    figure(t("Share"), ({ ms }) => percent(ms / total)),
    slowest && figure(t("Slowest tenth"), (row) => duration(row.slowest_ms)),
  ];

  return h(
    "figure",
    h("figcaption", h("span", t(title)), duration(total)),
    causeBar(entries),
    table(columns.filter(Boolean), ledgerRows(entries, slowest ?? [])),
  );
}

function ledgerSides(ledger, slowest) {
  const side = ([key, title]) =>
    ledger[key].length > 0 && ledgerSide(title, ledger[key], slowest?.[key]);

  return h(".ledger", LEDGER_SIDES.map(side));
}

function rangeButton(view, from, to) {
  const label = t("Show {}", view.clock.between([from, to]));

  return button(label, () => view.reveal([from, to], 0.05), { class: "to-range" });
}

function clueText(value) {
  if (Array.isArray(value)) return value.map(clueText).join("; ") || UNKNOWN;
  if (typeof value === "boolean") return t(value ? "yes" : "no");
  return typeof value === "object" ? `(${clueLines(value ?? {}).join(", ")})` : value;
}

function clueLines(clues) {
  return Object.entries(clues)
    .filter(([, value]) => value != null)
    .map(([key, value]) => `${fieldName(key)}: ${clueText(value)}`);
}

function evidenceList({ effects = [], ...clues }) {
  const items = [...clueLines(clues), ...effects.map((effect) => translate(effect.title))];

  return h(
    "details.note",
    h("summary", t("Evidence")),
    h(
      "ul",
      items.map((line) => h("li", line)),
    ),
  );
}

const findingTag = ({ severity, rule }) => badge(`${t(severity)} · ${ruleName(rule)}`, severity);

function findingItem(view, finding) {
  const { start_s, end_s, share, requests, gain } = finding;
  const facts = [
    finding.instance,
    finding.cost_ms > 0 && t("cost {}", duration(finding.cost_ms)),
    share != null && t("{} of the requests' time", percent(share)),
    requests != null && t("requests delayed: {}", number(requests)),
  ];

  return h(
    "li.finding",
    h("p", findingTag(finding), h("strong", translate(finding.title))),
    h("p", translate(finding.advice)),
    gain &&
      h(
        "p",
        translate(gain.text),
        " ",
        linkButton(t("See the plan"), () => view.showTab("plan")),
      ),
    note(dotted(facts), start_s != null && end_s != null && rangeButton(view, start_s, end_s)),
    evidenceList(finding.evidence),
  );
}

function checkedRules({ checked, not_checked, record_next }) {
  const unchecked = ({ rule, reason }) => h("li", `${ruleName(rule)}: ${translate(reason)}`);

  return h(
    "details.note",
    h("summary", t("Rules: {} checked, {} not", checked.length, not_checked.length)),
    record_next && h("p", t("To check more, record {}.", translate(record_next))),
    h("ul", not_checked.map(unchecked)),
  );
}

function findingList(view, diagnosis) {
  const { findings } = diagnosis;

  return [
    findings.length
      ? h(
          "ul.findings",
          findings.map((finding) => findingItem(view, finding)),
        )
      : diagnosis.state !== "unknown" && note(t("Nothing stands out.")),
    checkedRules(diagnosis),
  ];
}

// What the phases' own verdicts and the changes within them add to the whole's.
function courseOfEvents(view, { phases, changes }) {
  const ofPhase = ({ name, start_s, duration_s, ...phase }) => ({
    range: [start_s, start_s + duration_s],
    text: [
      h("b", name ?? t("Before the first mark")),
      " ",
      stateTag(phase.state),
      verdictText(phase),
    ],
  });
  const ofChange = ({ time_s, title }) => ({ range: [time_s, time_s], text: translate(title) });
  const events = [...(phases.length > 1 ? phases.map(ofPhase) : []), ...changes.map(ofChange)];
  const when = ({ range }) => linkButton(view.clock.time(range[0], 0), () => view.reveal(range, 5));

  events.sort((a, b) => a.range[0] - b.range[0]);
  return (
    events.length > 0 &&
    card(
      "course",
      t("Phases and changes"),
      table(
        [
          [t("When"), when, "when"],
          ["", (it) => it.text],
        ],
        events,
      ),
    )
  );
}

function diagnosisCards(view, diagnosis) {
  const { ledger } = diagnosis;

  return [
    h(
      "section.card",
      { id: "verdict" },
      verdictLine(diagnosis),
      ledgerSides(ledger, ledger.slowest_tenth),
    ),
    card("findings", t("Findings"), findingList(view, diagnosis)),
    courseOfEvents(view, diagnosis),
  ];
}

const findingTitles = (findings) =>
  h(
    "ul.findings",
    findings.map((it) => h("li.finding", h("p", findingTag(it)), translate(it.title))),
  );

// Beside the timeline. A report cannot diagnose, but knows when each of its findings was seen.
async function rangeDiagnosis(view, range, signal) {
  const diagnosis = await view.source.findings(range, signal);
  const isThere = ({ start_s, end_s }) => overlaps([start_s, end_s], range);

  if (range && view.isReport)
    return [
      note(
        t("Diagnosing a range takes the daemon. These findings of the whole session lie in it."),
      ),
      findingTitles(diagnosis.findings.filter(isThere)),
    ];
  return [
    verdictLine(diagnosis),
    range ? findingList(view, diagnosis) : findingTitles(diagnosis.findings),
    ledgerSides(diagnosis.ledger),
  ];
}
