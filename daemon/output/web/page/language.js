// The daemon's sentences, and the API's keys, in the page's language. CATALOGUE is compiled from
// daemon/base/language/zh_CN.po, and translate.c beside that file explains how a text is recognised.

const DEPTH_MAX = 24;
const NUMBER_PATTERN = String.raw`([-+]?\d+(?:\.\d+)?(?:e[-+]\d+)?)`;

// An expression for each stretch of the English between two text values.
function compilePattern([english, chinese]) {
  const escaped = english.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const stretches = `^${escaped.replaceAll("\x02", NUMBER_PATTERN)}$`.split("\x01");

  return { stretches: stretches.map((stretch) => new RegExp(stretch, "g")), chinese };
}

function valuesIn(text, stretches) {
  const values = [];
  let at = 0;

  for (const stretch of stretches) {
    stretch.lastIndex = at;
    const found = stretch.exec(text);
    if (!found) return null;
    if (stretch !== stretches[0]) values.push(text.slice(at, found.index));
    values.push(...found.slice(1));
    at = stretch.lastIndex;
  }
  return values;
}

const compiledPatterns = {};

function findMatch(table, text) {
  for (const { stretches, chinese } of (compiledPatterns[table] ??=
    CATALOGUE[table].map(compilePattern))) {
    const values = valuesIn(text, stretches);
    if (values) return { chinese, values };
  }
  return null;
}

// Chinese sets Latin words and numbers off by a space.
function joinSpaced(pieces) {
  const meeting = /^(?:[\u4000-\u9fff][!-~]|[!-~][\u4000-\u9fff])$/;
  const join = (text, piece) =>
    text + (meeting.test(text.slice(-1) + piece.slice(0, 1)) ? " " : "") + piece;

  return pieces.reduce(join, "");
}

// `inTurn` gives the text for a value that is English itself.
function fillPlaces({ chinese, values }, inTurn) {
  const pieceOf = (piece) => {
    const [, place, mark] = /^\{(\d+)([*-]?)\}$/.exec(piece) ?? [];
    if (!place) return piece;
    return mark === "-" ? "" : mark ? inTurn(values[place - 1]) : `${values[place - 1]}`;
  };

  return joinSpaced(chinese.split(/(\{\d+[*-]?\})/).map(pieceOf));
}

// Null if it is not known. A joint counts only if its pieces are.
function translatePhrase(phrase, depth = 0) {
  if (depth >= DEPTH_MAX) return null;

  const known = findMatch("phrase", phrase.replace(/^ +/, ""));
  const match = known ?? findMatch("joint", phrase);
  let isWhole = true;
  const inTurn = (value) => {
    const translated = translatePhrase(value, depth + 1);
    isWhole &&= translated != null || !value.includes(" ");
    return translated ?? value;
  };
  const text = match && fillPlaces(match, inTurn);

  return known || isWhole ? text : null;
}

// For any English from the daemon or a report, but not for users' names.
function translate(text) {
  if (language() !== "zh" || typeof text !== "string") return text;

  const pieces = text.split(/(?<=[^. ])(\. |\.$)/);
  for (let i = 0; i < pieces.length; i += 2) {
    const known = pieces[i] && translatePhrase(pieces[i]);
    if (known) pieces[i] = known;
    if (known && pieces[i + 1]) pieces[i + 1] = "。";
  }
  return joinSpaced(pieces);
}

const FIELD_UNITS = Object.entries({
  gb_per_s: "GB/s",
  ms: "ms",
  us: "µs",
  ns: "ns",
  s: "s",
  pct: "%",
  mhz: "MHz",
  mib: "MiB",
  mb: "MB",
  w: "W",
  c: "°C",
}).map(([suffix, unit]) => [new RegExp(`(?<!_per)_${suffix}$`), unit]);
const ACRONYMS = /\b(ttft|tpot|itl|kv|npu|cpu|hbm|ddr|dp|gc|gil|pid|id|api|gb)\b/g;

function spellOut(key) {
  const words = key.replace(/_per_s$/, "/s").replaceAll("_", " ");
  return words.replace("e2e", "end to end").replace(ACRONYMS, (word) => word.toUpperCase());
}

// A key, or a path such as "ttft_ms.p99", as a heading with its unit.
function fieldName(path) {
  const isChinese = language() === "zh";
  let unit;
  const nameOf = (key) => {
    const [suffix, itsUnit] = FIELD_UNITS.find(([suffix]) => suffix.test(key)) ?? [""];
    unit ??= itsUnit;
    return (isChinese && CHINESE.get(key)) || spellOut(key.replace(suffix, ""));
  };
  const names = path.split(/[./]/).map(nameOf);
  const name = names.join(" ").replace(/^[a-z](?!\d)/, (first) => first.toUpperCase());

  return !unit ? name : isChinese ? `${name}（${unit}）` : `${name}, ${unit}`;
}

const RULE_NAMES = new Map(
  Object.entries({
    adapter_wait: "Waiting for a LoRA adapter",
    aicpu_fallback: "Operators on the AI CPU",
    arrival_burst: "Burst of arrivals",
    client_limited: "Limited by the client",
    cold_start: "Cold start",
    comm_bound: "Bound by communication",
    copy_runs: "Runs of small copies",
    cpu_contention: "Contention for CPUs",
    cpu_throttled: "CPU quota reached",
    dp_imbalance: "Uneven replicas",
    engine_stall: "Engine stall",
    expert_imbalance: "Uneven experts",
    format_conversion: "Format conversions",
    frontend_bound: "Slow front end",
    fusion_candidate: "Kernels to fuse",
    gc_pause: "Garbage collection",
    grammar_wait: "Waiting for a grammar",
    graph_compile: "Graph compilation",
    graph_miss: "Steps without a graph",
    handover_slow: "Slow handover",
    host_bound: "Bound by the host",
    kv_full: "KV cache full",
    kv_preemption: "Preemption",
    kv_transfer_slow: "Slow KV transfer",
    link_errors: "Link errors",
    npu_throttled: "NPU throttled",
    peer_wait: "Waiting for other ranks",
    pickup_slow: "Waiting for the step in flight",
    prefill_stall: "Stalled by others' prompts",
    prefix_cache_drop: "Fewer prefix cache hits",
    queue_saturated: "Queue saturated",
    scheduler_policy: "Held back by the scheduler",
    slow_link: "Slow link",
    slow_node: "Slow node",
    slow_rank: "Slow rank",
    spec_decode_wasted: "Wasted speculation",
    token_budget_full: "Token budget full",
    unexplained: "Unexplained slow steps",
    unstable_gemm: "Unsteady matrix products",
  }),
);

function ruleName(rule) {
  return (language() === "en" && RULE_NAMES.get(rule)) || fieldName(rule);
}
