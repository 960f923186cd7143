// A session's data, from the daemon. report_source.js gives the same shapes from a report.

const CHART_DETAIL = {
  points: 1024,
  rows: 60, // as many as the waterfall shows without scrolling
  blocks: 20000,
  snap: true,
};
const OPERATOR_ROWS = 1000;

// Asks once, unless that fails.
function once(ask) {
  let answer;

  return () =>
    (answer ??= ask().catch((error) => {
      answer = null;
      throw error;
    }));
}

const rangeQuery = (range) => range && { from: range[0].toFixed(9), to: range[1].toFixed(9) };

// A range of null is the whole session. `leaving` ends the calls that have no signal of their own.
function daemonSource(id, leaving) {
  const get = (name, query, signal = leaving) =>
    api(sessionPath(id, name), query ?? {}, "GET", { signal });
  const findings = once(() => get("findings"));
  const chart = once(() => get("chart", CHART_DETAIL));
  const operatorsIn = (phase) => once(() => get("operators", { phase, top: OPERATOR_ROWS }));
  const operators = {
    all: operatorsIn(null),
    prefill: operatorsIn("prefill"),
    decode: operatorsIn("decode"),
  };

  return {
    id,
    summary: once(() => get("summary")), // without parameters, it is the one that the stop made
    findings: (range, signal) => (range ? get("findings", rangeQuery(range), signal) : findings()),
    chart: (range, signal) =>
      range ? get("chart", { ...CHART_DETAIL, ...rangeQuery(range) }, signal) : chart(),
    flame: (range, idle, signal) => get("flame", { ...rangeQuery(range), idle }, signal),
    requests: ({ range, ...query }, signal) =>
      get("requests", { ...query, ...rangeQuery(range) }, signal),
    explain: ({ id, serial }, signal) => get("explain", { request: id, serial }, signal),
    batch: async (id, signal) => (await get("batches", { id }, signal)).batches[0],
    operators: (phase) => operators[phase](),
    operatorsOfBatch: (batch, signal) => get("operators", { batch, top: 10 }, signal),
    plan: (query, signal) => get("plan", query, signal),
  };
}
