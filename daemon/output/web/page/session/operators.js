// What an operator profiler recorded.

const RANK_PARTS = [
  ["computing", "blue", (rank) => rank.computing_us],
  ["communication, not overlapped", "orange", (rank) => rank.communication_us - rank.overlapped_us],
  ["free", "grey", (rank) => rank.free_us],
];

const OPERATORS_LISTED = 20;
const OPERATOR_PHASES = ["prefill", "decode"];

// Kernels from MSPTI, and a CPU's operators, may have no types.
function operatorGrouping({ by_type }) {
  return by_type.some((row) => row.type != null)
    ? { table: "by_type", label: (row) => row.type }
    : { table: "by_name", label: (row) => row.name };
}

function operatorFigures(whole_us) {
  return [
    figure(t("count"), (row) => number(row.count)),
    figure(t("mean"), (row) => microseconds(row.total_us / row.count)),
    figure(t("max"), (row) => microseconds(row.max_us)),
    figure(t("Time"), (row) => microseconds(row.total_us)),
    figure(t("Share"), (row) => percent(whole_us ? row.total_us / whole_us : row.share)),
  ];
}

// The longest of an operator's parts, and one row for all the others.
function breakdown(operator, columns, parts) {
  const listed = parts.slice(0, OPERATORS_LISTED);
  const rest = (key) => operator[key] - sum(listed.map((part) => part[key]));
  const others = { isRest: true, count: rest("count"), total_us: rest("total_us") };
  const named = ([title, cell], i) => [
    title,
    (row) => (row.isRest && !i ? t("others") : cell(row)),
  ];

  return table(
    [...columns.map(named), ...operatorFigures(operator.total_us)],
    others.count > 0 ? [...listed, others] : listed,
  );
}

// So that a long list of inputs wraps between them. Optional ones at its end are empty.
const spacedOut = (inputs) => inputs?.replace(/;+$/, "").replaceAll(";", "; ");

async function operatorDetail(source, report, operator) {
  const grouping = operatorGrouping(report);
  const isIt = (row) =>
    grouping.label(row) === grouping.label(operator) && row.core === operator.core;
  const inPhase = async (phase) =>
    (await source.operators(phase))[grouping.table].filter(isIt).map((row) => ({ ...row, phase }));
  const hasPhases = report.profiles.some((profile) => profile.batches > 0);
  const phases = hasPhases ? (await Promise.all(OPERATOR_PHASES.map(inPhase))).flat() : [];
  const shapes = report.by_shape.filter((row) => isIt(row) && row.input_shapes);
  const shapeColumns = [
    [t("Input shapes"), (row) => spacedOut(row.input_shapes)],
    [t("Input types"), (row) => spacedOut(row.input_types)],
  ];

  return [
    hasPhases
      ? h(".by-phase", breakdown(operator, [[t("Phase"), (row) => t(row.phase)]], phases))
      : note(t("These operators are tied to no batch, so they have no phase.")),
    shapes.length
      ? h(".by-shape", breakdown(operator, shapeColumns, shapes))
      : note(t("No shapes of this operator are known.")),
  ];
}

// A name that opens a row beneath its own.
function operatorOpener(view, report, operator, label) {
  let opened = null;

  function onclick({ currentTarget: opener }) {
    const row = opener.closest("tr");
    const detail = new Slot(view.signal);

    opened?.remove();
    opened = opened ? null : h("tr.opened", h("td", { colspan: row.cells.length }, detail.element));
    opener.setAttribute("aria-expanded", !!opened);
    if (!opened) return;
    row.after(opened);
    detail.load(() => operatorDetail(view.source, report, operator));
  }
  return linkButton(label ?? UNKNOWN, onclick, { "aria-expanded": "false" });
}

function operatorTable(report, rows, name) {
  const grouping = operatorGrouping(report);
  const largest = report[grouping.table][0]?.share;

  return table(
    [
      [t("Operator"), (row) => name(row, grouping.label(row))],
      [t("Core"), (row) => row.core],
      ...operatorFigures(),
      ["", (row) => stackedBar([[row.share / largest, "blue"]])],
    ],
    rows,
  );
}

function topOperators(view, report) {
  const grouping = operatorGrouping(report);
  const list = h("div");
  const search = h("input", {
    type: "search",
    placeholder: t("Search by name"),
    "aria-label": t("Search by name"),
    oninput: () => show(OPERATORS_LISTED),
  });

  function show(most) {
    const wanted = search.value.trim().toLowerCase();
    const rows = report[grouping.table].filter((row) =>
      (grouping.label(row) ?? "").toLowerCase().includes(wanted),
    );
    const opener = (row, label) => operatorOpener(view, report, row, label);

    fill(
      list,
      operatorTable(report, rows.slice(0, most), opener),
      rows.length > most && linkButton(t("Show all {}", rows.length), () => show(Infinity)),
    );
  }

  show(OPERATORS_LISTED);
  return h(
    "section.card",
    { id: "operators" },
    h(".toolbar", h("h2", t("Top operators")), search),
    list,
  );
}

function rankTimes(ranks) {
  const longest = Math.max(...ranks.map((rank) => sum(RANK_PARTS.map(([, , us]) => us(rank)))));
  const column = ([name, colour, us]) =>
    figure([swatch(colour), t(name)], (rank) => microseconds(us(rank)));
  const bar = (rank) =>
    stackedBar(RANK_PARTS.map(([name, colour, us]) => [us(rank) / longest, colour, t(name)]));

  return table(
    [...nodeColumn(ranks), ["Rank", (rank) => rank.rank], ...RANK_PARTS.map(column), ["", bar]],
    ranks,
  );
}

// A group's member whose rank is unknown is named by its place in the group.
function trafficMatrix(links) {
  const end = (link, side) =>
    String(link[`${side}_rank`] ?? `${link.group_id ?? ""} #${link[`${side}_member`]}`);
  const ends = (side) =>
    [...new Set(links.map((link) => end(link, side)))].sort((a, b) =>
      a.localeCompare(b, "en", { numeric: true }),
    );
  const sizes = new Map();

  for (const link of links) {
    const pair = `${end(link, "from")}>${end(link, "to")}`;
    sizes.set(pair, (sizes.get(pair) ?? 0) + link.size_mb);
  }

  const most = Math.max(...sizes.values()) || 1;
  const cell = (mb) =>
    mb == null
      ? null
      : h(
          "span.heat",
          { style: { background: `rgb(59 130 246 / ${(0.55 * mb) / most})` } },
          number(mb),
        );
  const column = (to) => figure(to, (from) => cell(sizes.get(`${from}>${to}`)));
  return table(
    [[t("From rank, to rank"), (from) => from], ...ends("to").map(column)],
    ends("from"),
  );
}

function operatorCards(view, report) {
  if (!report.profiles.length)
    return h("p.notice", t("No operators were recorded in this session."));
  return [
    topOperators(view, report),
    report.ranks.length > 0 && card("ranks", t("Time of each rank"), rankTimes(report.ranks)),
    report.matrix.length > 0 &&
      card("matrix", t("Communication matrix, MB"), trafficMatrix(report.matrix)),
  ];
}

const operatorsTab = (view) =>
  slot(view, async () => operatorCards(view, await view.source.operators("all")));
