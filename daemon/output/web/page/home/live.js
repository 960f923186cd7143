// The node as it is now: its traffic, devices and engines.

function trafficTiles({ instance, traffic }) {
  const latency = (name, it) => tile(`${name} p50`, duration(it.p50), `p99 ${duration(it.p99)}`);
  const queue = `${number(traffic.max_waiting)} ${t("waiting")}`;

  return [
    note(instance, " · ", t("in the last {} s", Math.round(traffic.period_s))),
    h(
      ".tiles",
      tile(t("Requests per second"), number(traffic.requests_per_s)),
      tile(t("Output tokens/s"), number(traffic.output_tokens_per_s)),
      latency("TTFT", traffic.ttft_ms),
      latency("ITL", traffic.itl_ms),
      tile(t("batch size"), number(traffic.mean_batch_size), queue),
    ),
  ];
}

function liveTraffic({ engines }) {
  const recorded = engines.filter((engine) => engine.traffic);

  if (recorded.length) return recorded.map(trafficTiles);
  return note(t("Request rates and latencies appear here while a window or the recorder is on."));
}

// The driver calls a throttled chip healthy, so "good" is said only when nothing else is.
function deviceCondition({ state, problem, health, throttle_reasons, error_codes }) {
  const reasons = (throttle_reasons ?? []).map((it) => wordFor("throttle", it)).join(", ");
  const faults = (error_codes ?? []).map(({ code, message }) => note(code, " ", message));
  const troubles = [
    state !== "ok" && badge(wordFor("npu", state), state === "starting" ? "plain" : "critical"),
    health &&
      health !== "good" &&
      badge(wordFor("health", health), health === "minor" ? "warning" : "critical"),
    reasons && badge(t("throttled: {}", reasons), "warning"),
    problem && note(translate(problem)),
    ...faults,
  ].filter(Boolean);

  if (troubles.length) return troubles;
  return health && badge(wordFor("health", health), "good");
}

function liveDevices({ devices, driver }) {
  const clock = ({ metrics }) => withUnit("MHz")(metrics["npu.aicore_freq_mhz"]);
  const columns = [
    ...deviceColumns((device, metric) => device.metrics[metric]),
    figure(t("Clock"), clock),
    [t("Health"), deviceCondition, "condition"],
  ];

  if (devices.length) return table(columns, devices);
  return note(translate(driver.problem) ?? t("No NPU was found."));
}

function liveEngines({ agents }) {
  const engine = ({ facts }) =>
    [facts.engine, facts.engine_version].filter(Boolean).join(" ") || null;
  const columns = [
    [t("Instance"), (agent) => agent.instance],
    [t("Engine"), engine],
    [t("Role"), (agent) => agent.role && wordFor("role", agent.role)],
    figure("Rank", (agent) => agent.rank),
    figure("NPU", (agent) => agent.device),
    figure("PID", (agent) => agent.pid),
  ];

  return agents.length ? table(columns, agents) : note(t("No engine is connected."));
}
