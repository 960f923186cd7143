// Two sides of one or more runs each, as `npuprof compare` has them. The conclusion comes first.

const RANKED_SHOWN = 10;
const VERDICT_TONES = { better: "good", worse: "critical" };

const comparisonAddress = (...sides) =>
  `#/compare/${sides.map((runs) => runs.map(encodeURIComponent).join(",")).join("/")}`;

const signedPercent = (value) => (value > -0.05 ? "+" : "-") + Math.abs(value).toFixed(1);
const withSign = (format, value) => (value < 0 ? "-" : "+") + format(Math.abs(value));

function differenceColumns() {
  const interval = ({ low_pct: low, high_pct: high }) =>
    low == null || high == null ? null : `${signedPercent(low)} … ${signedPercent(high)} %`;

  return [
    figure("A", (row) => number(row.a)),
    figure("B", (row) => number(row.b)),
    figure(t("Change"), ({ change_pct: it }) => (it == null ? null : `${signedPercent(it)} %`)),
    figure(t("95 % interval"), interval),
    [t("B is"), ({ verdict }) => (verdict ? badge(t(verdict), VERDICT_TONES[verdict]) : "")],
  ];
}

const differenceTable = (rows) =>
  table([[t("Metric"), (row) => fieldName(row.metric)], ...differenceColumns()], rows);

// They come ranked within each phase.
function kernelChangeTable(rows) {
  const leading = rows.filter((row, i) => rows[i - RANKED_SHOWN]?.phase !== row.phase);
  const columns = [
    [t("Kernel"), (row) => [row.kernel, row.input_shapes && note(row.input_shapes)]],
    [t("Phase"), (row) => t(row.phase ?? "All")],
    [t("Metric"), (row) => fieldName(row.metric)],
    ...differenceColumns(),
  ];

  return table(columns, leading);
}

function functionChangeTable(rows) {
  const change = ({ self_change, unit }) => `${withSign(number, self_change)} ${translate(unit)}`;
  const columns = [
    [t("Function"), (row) => [row.qualified_name, note(row.module)]],
    figure(t("B less A"), change),
  ];

  return table(columns, rows.slice(0, RANKED_SHOWN));
}

function settingChangeTable(rows) {
  const columns = [
    [t("Setting"), (row) => h("code", row.what)],
    ["A", (row) => row.a],
    ["B", (row) => row.b],
  ];

  return table(columns, rows);
}

// Bars go left from the middle where B gained, and right where it lost.
function whyTable(causes) {
  const most = Math.max(...causes.map(({ ms }) => Math.abs(ms)));
  const bar = ({ ms }) => {
    const share = Math.abs(ms) / most / 2;
    return stackedBar([
      [ms < 0 ? 0.5 - share : 0.5, "clear"],
      [share, ms < 0 ? "green" : "red"],
    ]);
  };
  const columns = [
    [t("Cause"), ({ cause }) => t(cause)],
    figure(t("B less A, per request"), ({ ms }) => withSign(duration, ms)),
    ["", bar, "wide"],
  ];

  return table(columns, causes.slice(0, RANKED_SHOWN));
}

function conclusionCard({ conclusion, why, warnings }) {
  return h(
    "section.card",
    { id: "conclusion" },
    h("p.conclusion", translate(conclusion)),
    warningList(warnings),
    why.length > 0 && h("div", { id: "why" }, h("h3", t("Why")), whyTable(why)),
  );
}

// A file that was copied in has another id inside it, so each link is by the name that was asked for.
function sideTile(letter, sessions, names) {
  const run = (session, i) =>
    h(
      "p",
      h("a", { href: addressOf("session", names[i]) }, session.name || session.id),
      endingBadge(session),
      h("span.note", " ", date(session.started_at)),
    );

  return h(".tile", { id: `side-${letter}` }, h(".value", letter), sessions.map(run));
}

async function compareView(main, sides, signal) {
  const [a, b] = sides.map((side) => side.split(","));
  const rest = (runs) => runs.slice(1).join(",") || null;
  const query = { baseline: a[0], baseline_reruns: rest(a), reruns: rest(b) };
  const comparison = await api(sessionPath(b[0], "compare"), query, "GET", { signal });
  const section = (key, title, render) =>
    comparison[key].length > 0 && card(key, title, render(comparison[key]));

  document.title = `${t("Comparison")} · npuprof`;
  fill(
    main,
    h(".toolbar", h("h1", t("Comparison")), h("a", { href: comparisonAddress(b, a) }, t("Swap"))),
    conclusionCard(comparison),
    h(".tiles", sideTile("A", comparison.a, a), sideTile("B", comparison.b, b)),
    section("changes", t("What changed"), settingChangeTable),
    section("metrics", t("B against A"), differenceTable),
    section("functions", t("Python functions"), functionChangeTable),
    section("operators", t("Operators"), differenceTable),
    section("kernels", t("Kernels"), kernelChangeTable),
    section("shapes", t("Kernels by shape"), kernelChangeTable),
  );
}
