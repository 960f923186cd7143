// The requests of a range as a waterfall, and its longest steps.

const STAGES = ["queued", "prefill", "decode"];
const BATCHES_LISTED = 10;
const ROOMY_ROWS = 24; // more are drawn thin, without their labels

function describeSelection({ rows, total }) {
  if (total === rows.length) return t("All {} in this range.", number(total));
  if (total == null) return t("The longest of each stretch; the report holds no others.");
  return t("{} of {}: the longest of each stretch. Zoom in for more.", rows.length, number(total));
}

function waterfallRow(request, [from, to], onclick) {
  const at = request.stages_s.map((time) => clamp((time - from) / (to - from), 0, 1));
  const took = duration(1000 * (request.stages_s[3] - request.stages_s[0]));
  const label = dotted([request.id, request.instance, took, t(request.outcome)]);
  const stages = STAGES.map((stage, i) => [at[i + 1] - at[i], causeColour(stage)]);
  const seen = stages.filter(([share]) => share > 0);

  return h(
    "button.request",
    {
      type: "button",
      onclick,
      title: label,
      "aria-label": label,
      "data-id": request.id,
      tabindex: -1,
    },
    h("span.note", took),
    stackedBar([[at[0], "clear"], ...(seen.length ? seen : [stages[0]])]),
  );
}

// One stop for the tab key; the arrows move within it.
function waterfall(requests, range, open) {
  const rows = requests.rows.map((it) => waterfallRow(it, range, () => open(it)));
  const onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];

    if (!step) return;
    event.preventDefault();
    rows[rows.indexOf(event.target) + step]?.focus();
  };
  const keys = STAGES.map((stage) => h("span.key", swatch(causeColour(stage)), t(stage)));

  rows[0]?.setAttribute("tabindex", 0);
  return [
    h("figcaption", h("span", t("Requests"), h("span.note", describeSelection(requests))), keys),
    h(rows.length > ROOMY_ROWS ? ".rows.dense" : ".rows", { onkeydown }, rows),
  ];
}

// The rows are the longest, in that order. A report has only those that are long for the session.
function batchTable(view, { rows, total }, open) {
  const start = (batch) => linkButton(view.clock.time(batch.start_s), () => open(batch));
  const longest = rows.slice(0, BATCHES_LISTED);
  const columns = [
    [t("When"), start],
    [t("Instance"), (batch) => batch.instance],
    [t("Phase"), (batch) => t(batch.phase)],
    figure(t("Step time"), (batch) => duration(batch.step_ms)),
    figure(t("Requests"), (batch) => number(batch.size)),
    figure(t("Tokens"), (batch) => number(batch.tokens)),
    figure(t("waiting"), (batch) => number(batch.waiting)),
    figure(t("KV cache"), (batch) => percent(batch.kv_usage)),
  ];

  return [
    total == null
      ? note(t("The report holds only the longest steps of the whole session."))
      : note(t("The {} longest of {}.", longest.length, number(total))),
    table(columns, longest),
  ];
}
