// Where a session's data comes from: the daemon, or the report itself. Both give the same shapes.

const POINTS = 600;
const ROWS = 60; // as many as the waterfall shows without scrolling

const unanswered = () => new Error(t("The daemon does not answer."));

// `options` are those of fetch(). A call that is aborted fails with the signal's reason.
async function call(path, query = {}, method = "GET", options = {}) {
  const token = choices.get("sessionStorage", "token");
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null));
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const url = path + (String(given) && `?${given}`);
  const reply = await fetch(url, { method, headers, ...options }).catch(() =>
    Promise.reject(options.signal?.reason ?? unanswered()),
  );

  if (reply.ok) return reply;
  const { error } = await reply
    .json()
    .catch(() => ({ error: { message: `HTTP ${reply.status}` } }));
  if (reply.status === 401) dispatchEvent(new CustomEvent("refused", { detail: error }));
  throw Object.assign(new Error(error.message), { code: error.code, status: reply.status });
}

const api = async (...request) => (await call(...request)).json();
const sessionPath = (id, name) => `sessions/${encodeURIComponent(id)}${name ? `/${name}` : ""}`;

function daemonSource(id) {
  const get = (name, query) => api(sessionPath(id, name), query);
  const span = (from, to) => ({ from: from >= 0 ? from.toFixed(9) : null, to: to.toFixed(9) });

  return {
    id,
    summary: () => get("summary", { max_findings: 0 }), // they take longer, and follow
    findings: () => get("findings"),
    operators: () => get("operators"),
    chart: (range) => get("chart", { points: POINTS, rows: ROWS, ...(range && span(...range)) }),
    explain: (request) => get("explain", { request }),
    async members({ start_s, instance }) {
      const around = span(start_s - 1e-9, Math.max(start_s, 0) + 2e-9);
      const { batches } = await get("batches", { ...around, instance });
      return batches.find((batch) => Math.abs(batch.start_s - start_s) < 1e-9)?.members;
    },
  };
}

// Joins each `factor` slices of a series, in the way that its name tells.
function coarsen(name, values, factor) {
  const join = name.endsWith("_per_s")
    ? (known) => sum(known) / known.length
    : (known) => Math[name.slice(-3)](...known);

  return Array.from({ length: Math.ceil(values.length / factor) }, (_, i) => {
    const known = values.slice(i * factor, (i + 1) * factor).filter((value) => value != null);
    return known.length ? join(known) : null;
  });
}

// What the daemon does for a range, done to the rows that a report has.
function cutRows({ rows, total }, [from, to], extent) {
  const length = (row) => extent(row)[1] - extent(row)[0];
  const inside = rows.filter((row) => extent(row)[1] >= from && extent(row)[0] <= to);
  const count = Math.min(inside.length, ROWS);
  const edge = (i) => Math.floor((i * inside.length) / count);
  const longer = (a, b) => (length(b) > length(a) ? b : a);
  const totalIfCut = inside.length === rows.length ? total : null;

  return {
    rows: Array.from({ length: count }, (_, i) =>
      inside.slice(edge(i), edge(i + 1)).reduce(longer),
    ),
    total: total === rows.length ? inside.length : totalIfCut,
  };
}

const requestExtent = (request) => [request.stages_s[0], request.stages_s[3]];
const batchExtent = (batch) => [batch.start_s, batch.start_s + (batch.step_ms ?? 0) / 1000];

function cutChart(chart, range) {
  const count = Object.values(chart.series)[0]?.length ?? 1;
  const slice_s = chart.to_s / count;
  const first = clamp(Math.floor(range[0] / slice_s), 0, count - 1);
  const last = clamp(Math.ceil(range[1] / slice_s), first + 1, count);
  const factor = Math.ceil((last - first) / POINTS);
  const end = first + factor * Math.ceil((last - first) / factor);
  const cut = ([name, values]) => [name, coarsen(name, values.slice(first, end), factor)];

  return {
    ...chart,
    from_s: first * slice_s,
    to_s: end * slice_s,
    series: Object.fromEntries(Object.entries(chart.series).map(cut)),
    requests: cutRows(chart.requests, range, requestExtent),
    batches: cutRows(chart.batches, range, batchExtent),
  };
}

// For a request that is not among a report's slowest: its three stages, without their causes.
function explainRoughly(request) {
  const stages = request.stages_s;
  const part = (cause, i) => ({ cause, ms: 1000 * (stages[i + 1] - stages[i]) });
  const parts = ["queued", "prefill", "decode"].map(part).filter(({ ms }) => ms > 0);

  return {
    ...request,
    start_s: stages[0],
    e2e_ms: 1000 * (stages[3] - stages[0]),
    parts,
    isRough: true,
  };
}

function reportSource(data) {
  return {
    summary: async () => data.summary,
    findings: async () => data.findings,
    operators: async () => data.operators,
    members: async () => null,
    async chart(range) {
      return range
        ? cutChart(data.chart, range)
        : { ...cutChart(data.chart, [0, data.chart.to_s]), length_s: data.chart.to_s };
    },
    async explain(id) {
      const named = (request) => request.id === id;
      const exact = data.explained.requests.find(named);
      const listed = data.chart.requests.rows.find(named);

      if (!exact && !listed) throw new Error(t("This report does not hold that request."));
      return exact ?? explainRoughly(listed);
    },
  };
}
