// The requests and batches of a range, and what a click on one of them tells.

const STAGES = ["queued", "prefill", "decode"];
const BATCHES_LISTED = 10;
const ROOMY_ROWS = 24; // more are drawn thin, without their labels

const causeColour = (cause) =>
  ({
    frontend: "teal",
    handover: "teal",
    pickup: "teal",
    kv_transfer: "teal",
    remote_prefill: "teal",
    queued: "grey",
    token_budget_full: "grey",
    kv_full: "grey",
    adapter_wait: "grey",
    grammar_wait: "grey",
    scheduler_policy: "grey",
    prefill: "orange",
    decode: "blue",
  })[cause] ?? (cause === "prefill_stall" ? "purple" : "red");

function describeSelection({ rows, total }) {
  if (total === rows.length) return t("All {} in this range.", number(total));
  if (total == null) return t("The longest of each stretch; the report holds no others.");
  return t("{} of {}: the longest of each stretch. Zoom in for more.", rows.length, number(total));
}

function waterfallRow(request, [from, to], onclick) {
  const at = request.stages_s.map((time) => clamp((time - from) / (to - from), 0, 1));
  const took = duration(1000 * (request.stages_s[3] - request.stages_s[0]));
  const label = `${request.id} · ${took} · ${t(request.outcome)}`;
  const stages = STAGES.map((stage, i) => [at[i + 1] - at[i], causeColour(stage)]);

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
    stackedBar([[at[0], "clear"], ...stages]),
  );
}

// One stop for the tab key; the arrows move within it.
function waterfall(requests, range, open) {
  const rows = requests.rows.map((it) => waterfallRow(it, range, () => open(it.id)));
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

function explanation(request, open) {
  const share = (part) => part.ms / request.e2e_ms;
  const link = ({ id }) => button(id, () => open(id), { class: "link" });
  const blame = (part) => [part.behind?.map(link), part.rank != null && `rank ${part.rank}`];
  const facts = [
    request.instance,
    [request.prefill_node, request.node].filter(Boolean).join(" → "),
    t(request.outcome),
    t("began at {}", moment(request.start_s)),
    t("{} tokens in, {} out", number(request.input_tokens), number(request.output_tokens)),
    request.matches > 1 && t("the slowest of {} with this id", request.matches),
  ];

  return [
    h("h3", request.id, " · ", duration(request.e2e_ms)),
    note(facts.filter(Boolean).join(" · ")),
    stackedBar(request.parts.map((part) => [share(part), causeColour(part.cause), t(part.cause)])),
    table(
      [
        [t("Where the time went"), (part) => [swatch(causeColour(part.cause)), t(part.cause)]],
        figure(t("Time"), (part) => duration(part.ms)),
        figure(t("Share"), (part) => percent(share(part))),
        [t("Behind"), blame],
      ],
      request.parts,
    ),
    request.isRough
      ? note(t("A report has the causes only for its 1,000 slowest requests."))
      : null,
  ];
}

function batchTable({ rows }, open) {
  const longest = [...rows].sort((a, b) => b.step_ms - a.step_ms).slice(0, BATCHES_LISTED);
  const start = (batch) =>
    open
      ? button(moment(batch.start_s), () => open(batch), { class: "link" })
      : moment(batch.start_s);

  return table(
    [
      [t("Start"), start],
      [t("Instance"), (batch) => batch.instance],
      [t("Phase"), (batch) => t(batch.phase)],
      figure(t("Step time"), (batch) => duration(batch.step_ms)),
      figure(t("Requests"), (batch) => number(batch.size)),
      figure(t("Tokens"), (batch) => number(batch.tokens)),
      figure(t("waiting"), (batch) => number(batch.waiting)),
      figure(t("KV cache"), (batch) => percent(batch.kv_usage)),
    ],
    longest,
  );
}

function memberTable(batch, members, open) {
  return [
    h("h3", t("The batch at {}", moment(batch.start_s))),
    table(
      [
        [t("Request"), (it) => button(it.request_id, () => open(it.request_id), { class: "link" })],
        [t("Phase"), (it) => t(it.phase)],
        figure(t("Tokens"), (it) => number(it.tokens)),
        figure(t("Sequence length"), (it) => number(it.sequence_length)),
      ],
      members ?? [],
    ),
  ];
}
