// The node as it is now, and its sessions.

const POLL_MS = 1000;
const SESSIONS_POLL_MS = 10000;
const PATIENCE = 10; // a slow answer is asked for less often: the daemon works a tenth of the time

// Returns a function that polls at once. A hidden tab asks for nothing.
function poll(period_ms, signal, onError, work) {
  let timer;

  async function turn() {
    const began = performance.now();

    if (signal.aborted) return;
    if (!document.hidden) await work().catch(onError);
    clearTimeout(timer);
    timer = setTimeout(turn, clamp(PATIENCE * (performance.now() - began), period_ms, 15000));
  }
  turn();
  return turn;
}

function captureControl() {
  const state = h("h1", { id: "state" });
  const detail = note();
  const failure = h("div");
  const name = h("input", {
    id: "name",
    placeholder: t("Name of the session"),
    "aria-label": t("Name of the session"),
  });
  const action = h("button.primary", { id: "action", disabled: true }, t("Start"));
  let open = null;
  let isActing = false;

  async function act() {
    if (!open) return api("start_profile", { name: name.value || null }, "POST");

    const { session } = await api("stop_profile", { session: open.id }, "POST");
    if (control.element.isConnected) location.hash = addressOf("session", session.id);
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (isActing) return;
    isActing = true;
    await act().then(
      () => fill(failure),
      (error) => fill(failure, problem(error)),
    );
    await control.onChange();
    isActing = false;
  }

  const control = {
    element: h(
      "div",
      h("form.toolbar", { onsubmit }, h("div", state, detail), name, action),
      failure,
    ),
    show(status) {
      open = status.session;
      fill(state, h(`i.light.${status.state}`), t(status.state));
      fill(
        detail,
        open
          ? `${open.name || open.id} · ${Math.floor(open.duration_s)} s`
          : `npuprof ${status.version}`,
      );
      name.hidden = !!open;
      action.disabled = status.state === "stopping";
      action.textContent = t(open ? "Stop" : "Start");
    },
  };
  return control;
}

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
  return note(t("Request rates and latencies appear here while a session records."));
}

function liveDevices({ devices, driver }) {
  const health = (device) => device.problem ?? device.health;
  const columns = [
    ...deviceColumns((device, metric) => device.metrics[metric]),
    [t("Health"), health],
  ];

  return devices.length ? table(columns, devices) : note(driver.problem ?? t("No NPU was found."));
}

function liveEngines({ agents }) {
  const engine = ({ facts }) =>
    [facts.engine, facts.engine_version].filter(Boolean).join(" ") || null;
  const columns = [
    [t("Instance"), (agent) => agent.instance],
    [t("Engine"), engine],
    [t("Role"), (agent) => agent.role],
    figure("Rank", (agent) => agent.rank),
    figure("NPU", (agent) => agent.device),
    figure("PID", (agent) => agent.pid),
  ];

  return agents.length ? table(columns, agents) : note(t("No engine is connected."));
}

// `chosen` holds the ids that are ticked. Of two, the older is the baseline.
function sessionList(sessions, chosen) {
  const ticked = () => sessions.map(({ id }) => id).filter((id) => chosen.has(id));
  const compare = button(
    t("Compare"),
    () => (location.hash = addressOf("compare", ...ticked().reverse())),
  );
  const update = () => (compare.disabled = ticked().length !== 2);
  const tick = ({ id, error }) =>
    h("input", {
      type: "checkbox",
      checked: chosen.has(id),
      disabled: !!error,
      "aria-label": `${t("Compare")} ${id}`,
      onchange: (event) => (chosen[event.target.checked ? "add" : "delete"](id), update()),
    });
  const link = (it) => h("a", { href: addressOf("session", it.id) }, it.name || it.id);
  const columns = [
    ["", tick, "tick"],
    [
      t("Name"),
      (it) => [
        link(it),
        it.error ? note(it.error) : stateBadge(it.state),
        it.pinned && badge(t("pinned")),
      ],
    ],
    [t("Start"), (it) => date(it.started_at)],
    figure(t("Length"), (it) =>
      it.error || it.state === "recording" ? null : withUnit("s")(it.duration_s),
    ),
    figure(t("Size"), (it) => (it.error ? null : fileSize(it.size_bytes))),
  ];

  if (!sessions.length) return note(t("No session yet. Start one above."));
  update();
  return [table(columns, sessions), note(compare, t("Tick two sessions."))];
}

async function liveView(main, signal) {
  const [failure, warnings, devices, engines, sessions] = Array.from({ length: 5 }, () => h("div"));
  const load = h("div", { id: "load" });
  const control = captureControl();
  const chosen = new Set();
  const every = (period_ms, work) =>
    poll(period_ms, signal, (error) => fill(failure, problem(error)), work);
  let status = await api("status");

  const pollSessions = every(SESSIONS_POLL_MS, async () =>
    refill(sessions, (await api("sessions")).sessions, (all) => sessionList(all, chosen)),
  );
  control.onChange = every(POLL_MS, async () => {
    const [now, npus, agents, traffic] = await Promise.all(
      ["status", "devices", "agents", "engines"].map((it) => api(it)),
    );

    if (now.session?.id !== status.session?.id) pollSessions();
    status = now;
    control.show(status);
    fill(failure);
    refill(warnings, status.warnings, warningList);
    refill(load, traffic, liveTraffic);
    refill(devices, npus, liveDevices);
    refill(engines, agents, liveEngines);
  });
  control.show(status);
  fill(
    main,
    failure,
    h("section.card", control.element, warnings, load),
    card("sessions", t("Sessions"), sessions),
    card("devices", t("Devices"), devices),
    card("engines", t("Engines"), engines),
  );
}
