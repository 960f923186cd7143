// A session's data, from a report: what the daemon does for a question, done to what that holds.

const overlaps = ([start, end], [from, to]) => end >= from && start <= to;
const requestExtent = (request) => [request.stages_s[0], request.stages_s[3]];
const batchExtent = (batch) => [batch.start_s, batch.end_s ?? batch.start_s];

// The total is null where it cannot be known.
function rowsWithin({ rows, total }, range, extent) {
  const inside = rows.filter((row) => overlaps(extent(row), range));
  const totalIfCut = inside.length === rows.length ? total : null;

  return { rows: inside, total: total === rows.length ? inside.length : totalIfCut };
}

function longestOfEachStretch({ rows, total }) {
  const count = Math.min(rows.length, CHART_DETAIL.rows);
  const edge = (i) => Math.floor((i * rows.length) / count);
  const length = ({ stages_s }) => stages_s[3] - stages_s[0];
  const longer = (a, b) => (length(b) > length(a) ? b : a);
  const longest = (_, i) => rows.slice(edge(i), edge(i + 1)).reduce(longer);

  return { rows: Array.from({ length: count }, longest), total };
}

// Lanes are drawn from any number of slices, and stay whole.
function cutChart(chart, range) {
  const count = Object.values(chart.series)[0]?.length ?? 1;
  const slice_s = chart.to_s / count;
  const first = clamp(Math.floor(range[0] / slice_s), 0, count - 1);
  const last = clamp(Math.ceil(range[1] / slice_s), first + 1, count);
  const factor = Math.ceil((last - first) / CHART_DETAIL.points);
  const end = first + factor * Math.ceil((last - first) / factor);
  const cut = ([name, values]) => [name, coarsen(name, values.slice(first, end), factor)];

  return {
    ...chart,
    from_s: first * slice_s,
    to_s: end * slice_s,
    laneRange: [chart.from_s, chart.to_s],
    series: Object.fromEntries(Object.entries(chart.series).map(cut)),
    requests: longestOfEachStretch(rowsWithin(chart.requests, range, requestExtent)),
    batches: rowsWithin(chart.batches, range, batchExtent),
  };
}

function heldRequests({ chart, slowest }) {
  const sampled = chart.requests.rows.map((it) => ({ ...it, arrived_s: it.stages_s[0] }));
  const all = [...Object.values(slowest).flatMap((page) => page.requests), ...sampled];

  return [...new Map(all.map((request) => [request.serial, request])).values()];
}

function pageOf(requests, { search, instance, outcome, range, sort, reverse, offset, limit }) {
  const passes = (it) =>
    (!search || it.id.includes(search) || it.caller_id?.includes(search)) &&
    (!instance || it.instance === instance) &&
    (!outcome || it.outcome === outcome) &&
    (!range || (it.arrived_s >= range[0] && it.arrived_s < range[1]));
  const size = (it) => (sort === "arrival" ? -it.arrived_s : (it[sort] ?? it[`${sort}_ms`]));
  const order = (a, b) =>
    (size(a) == null) - (size(b) == null) ||
    (reverse ? 1 : -1) * (size(a) - size(b)) ||
    a.arrived_s - b.arrived_s;
  const found = requests.filter(passes).sort(order);

  return { total: found.length, requests: found.slice(offset, offset + limit) };
}

// For a request that is not among a report's slowest: its three stages, without their causes.
function explainRoughly(request) {
  const { arrived_s, first_token_s, scheduled_s, finished_s } = request;
  const stages = request.stages_s ?? [arrived_s, scheduled_s, first_token_s, finished_s];
  const part = (cause, i) => ({ cause, ms: 1000 * (stages[i + 1] - (stages[i] ?? NaN)) });
  const parts = STAGES.map(part).filter(({ ms }) => ms > 0);

  return {
    ...request,
    start_s: stages[0],
    e2e_ms: sum(parts.map(({ ms }) => ms)),
    parts,
    isRough: true,
  };
}

function reportSource(data) {
  const requests = heldRequests(data);
  const isSample = requests.length < data.chart.requests.total;
  const held = (answer) =>
    answer ?? Promise.reject(new Error(t("This report does not hold that.")));

  return {
    summary: async () => data.summary,
    findings: async () => data.findings,
    chart: async (range) => cutChart(data.chart, range ?? [0, data.chart.to_s]),
    flame: async () => data.flame,
    requests: async (query) => ({
      ...pageOf(requests, query),
      sample: isSample && [requests.length, data.chart.requests.total],
    }),
    async explain({ id, serial }) {
      const isIt = (request) => request.id === id && (!serial || request.serial === +serial);
      const listed = requests.find(isIt);

      return held(data.explained.requests.find(isIt) ?? (listed && explainRoughly(listed)));
    },
    batch: async (id) => data.chart.batches.rows.find((batch) => batch.id === +id),
    operators: async (phase) => data.operators[phase],
    plan: async ({ instance }) => held(new Map(Object.entries(data.plans)).get(instance)),
  };
}
