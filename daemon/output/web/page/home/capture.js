// Starts and stops a window.

// The others are in the form too, under the names of their fields.
const START_LABELS = {
  labels: ["Labels", "key=value,…"],
  level: ["What to record"],
  duration: ["Stop after", "30s, 5m"],
  delay: ["Start after", "10s"],
  before: ["Begin this long ago", "30s"],
  num_steps: ["Stop after so many steps"],
  start_step: ["Start at step"],
  instances: ["Only these instances", "a,b"],
  sample_hz: ["Counters, samples/s"],
  stack_hz: ["Python stacks, samples/s"],
  host_usage_hz: ["Host use, samples/s"],
  npu_memory_hz: ["NPU memory, samples/s"],
  worker_spans: ["MindIE's workers too"],
  aic_metrics: ["Operators: AI Core counters"],
  stacks: ["Operators: Python stacks"],
  shapes: ["Operators: shapes"],
  memory: ["Operators: memory"],
  ranks: ["Operators, kernels: only ranks", "0,1"],
};

function parameterInput(name, schema, placeholder) {
  const option = (value) => [value, value || t("default")];

  if (schema.enum) return dropdown(name, ["", ...schema.enum].map(option));
  if (schema.type === "boolean") return h("input", { name, type: "checkbox" });
  return h("input", { name, placeholder, inputmode: schema.type === "integer" && "numeric" });
}

// From the daemon's own description of the route, so none is missing. The daemon checks the values.
function startFields({ paths, components }) {
  const toField = ({ name, schema }) => {
    const [label, example] = START_LABELS[name] ?? [fieldName(name)];
    return field([t(label), " ", h("code", name)], parameterInput(name, schema, example));
  };

  return paths["/start_profile"].post.parameters
    .map(({ $ref }) => components.parameters[$ref.split("/").pop()])
    .filter(({ name }) => name !== "name")
    .map(toField);
}

function startOptions() {
  const fields = h(".fields");
  const ontoggle = async () => {
    if (!fields.querySelector("input"))
      fill(fields, await api("openapi.json").then(startFields, problem));
  };

  return h("details", { id: "options", ontoggle }, h("summary.note", t("Options")), fields);
}

// Leaves the home page for a session that has just been made, unless the user has left already.
function openNewSession({ session }, signal) {
  if (!signal.aborted) location.hash = addressOf("session", session.id);
}

// Start and Stop are two buttons, so that no click that was meant for one reaches the other.
function captureControl(signal, onChange) {
  const actions = new Actions(onChange);
  const [state, detail, warnings] = [h("h1", { id: "state" }), note(), h("div")];
  let open = null;
  let started = null; // the reply to the start that was made here

  async function start(parameters) {
    started = await post("start_profile", parameters);
    startButton.disabled = true;
  }

  const stop = async () => openNewSession(await post("stop_profile", { session: open.id }), signal);
  const startButton = h("button.primary", { id: "start" }, t("Start"));
  const stopButton = actions.button(t("Stop"), stop, { id: "stop", disabled: true });
  const name = h("input", {
    id: "name",
    name: "name",
    placeholder: t("Name of the session"),
    "aria-label": t("Name of the session"),
  });

  function show(status) {
    open = status.session;

    const title = open && `${open.name || open.id} · ${Math.floor(open.duration_s)} s`;
    const ofStart = open && open.id === started?.session.id ? started.warnings : [];
    fill(state, h(`i.light.${status.state}`), t(status.state));
    fill(
      detail,
      open ? h("a", { href: addressOf("session", open.id) }, title) : `npuprof ${status.version}`,
    );
    refill(warnings, [...new Set([...status.warnings, ...ofStart])], warningList);
    startButton.disabled = !!open;
    stopButton.disabled = !open || status.state === "stopping";
  }

  const toolbar = h(".toolbar", h("div", state, detail), name, startButton, stopButton);
  return {
    element: [actions.form("form", start, toolbar, startOptions()), actions.failure, warnings],
    show,
  };
}
