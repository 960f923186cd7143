// What an operator profiler recorded.

const RANK_PARTS = [
  ["computing", "blue", (rank) => rank.computing_us],
  ["communication, not overlapped", "orange", (rank) => rank.communication_us - rank.overlapped_us],
  ["free", "grey", (rank) => rank.free_us],
];

function topOperators({ by_type, by_name }) {
  const hasTypes = by_type.some((row) => row.type != null);
  const rows = hasTypes ? by_type : by_name;

  return table(
    [
      [t("Operator"), (row) => (hasTypes ? row.type : row.name)],
      [t("Core"), (row) => row.core],
      figure(t("count"), (row) => number(row.count)),
      figure(t("mean"), (row) => microseconds(row.mean_us)),
      figure(t("Time"), (row) => microseconds(row.total_us)),
      figure(t("Share"), (row) => percent(row.share)),
      ["", (row) => stackedBar([[row.share / rows[0].share, "blue"]])],
    ],
    rows,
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

function operatorCards(report) {
  return [
    card("operators", t("Top operators"), topOperators(report)),
    report.ranks.length > 0 && card("ranks", t("Time of each rank"), rankTimes(report.ranks)),
    report.matrix.length > 0 &&
      card("matrix", t("Communication matrix, MB"), trafficMatrix(report.matrix)),
  ];
}
