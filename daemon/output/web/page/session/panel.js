// The panel that a request or a step opens in, from any of a session's tabs.

const requestLink = (view, request) =>
  linkButton(request.id, () => view.panel.openRequest(request));

function explanation(view, request, isOneOfSeveral) {
  const blame = ({ behind, rank }) => [
    behind?.map((other) => requestLink(view, other)),
    rank != null && `Rank ${rank}`,
  ];
  const { start_s, e2e_ms, parts } = request;
  const facts = [
    request.instance,
    [request.prefill_node, request.node].filter(Boolean).join(" → "),
    t(request.outcome),
    t("{} tokens in, {} out", number(request.input_tokens), number(request.output_tokens)),
    isOneOfSeveral && t("the slowest of {} with this id", request.matches),
  ];

  return [
    h("h3", request.id, " · ", duration(e2e_ms)),
    note(dotted(facts), start_s != null && rangeButton(view, start_s, start_s + e2e_ms / 1000)),
    causeBar(parts),
    table(
      [
        [t("Where the time went"), causeLabel],
        figure(t("Time"), (part) => duration(part.ms)),
        figure(t("Share"), (part) => percent(part.ms / e2e_ms)),
        [t("Behind"), blame],
      ],
      parts,
    ),
    !!request.isRough && note(t("A report has the causes only for its 1,000 slowest requests.")),
  ];
}

function memberTable(view, members) {
  const link = (it) => requestLink(view, { id: it.request_id, serial: it.request_serial });

  return table(
    [
      [t("Request"), link],
      [t("Phase"), (it) => t(it.phase)],
      figure(t("Tokens"), (it) => number(it.tokens)),
      figure(t("Sequence length"), (it) => number(it.sequence_length)),
    ],
    members,
  );
}

async function kernelsOfBatch({ source }, id, signal) {
  if (!(await source.summary()).operators) return null;

  const report = await source.operatorsOfBatch(id, signal);
  const rows = report[operatorGrouping(report).table];
  const columns = [[t("Operator"), operatorGrouping(report).label], ...operatorFigures()];
  return rows.length > 0 && table(columns, rows);
}

async function batchDetail(view, id, signal) {
  const batch = await view.source.batch(id, signal);

  if (!batch)
    return note(t(view.isReport ? "This report does not hold that." : "There is no such step."));

  const facts = [
    batch.instance,
    t(batch.phase),
    t("requests: {}, tokens: {}", number(batch.size), number(batch.tokens)),
  ];
  const kernels = new Slot(signal, { id: "kernels" });

  if (!view.isReport) kernels.load((wanted) => kernelsOfBatch(view, id, wanted));
  return [
    h("h3", t("The step at {}", view.clock.time(batch.start_s)), " · ", duration(batch.step_ms)),
    note(dotted(facts)),
    kernels.element,
    batch.members && h("div", { id: "members" }, memberTable(view, batch.members)),
  ];
}

class Panel {
  constructor(view) {
    const onkeydown = (event) => event.key === "Escape" && this.close();

    this.view = view;
    this.content = new Slot(view.signal);
    this.element = h(
      "aside.card",
      { id: "detail", hidden: true, tabindex: -1, onkeydown },
      button("✕", () => this.close(), { class: "close", "aria-label": t("Close") }),
      this.content.element,
    );
  }

  restore(query) {
    if (query.get("request"))
      this.openRequest({ id: query.get("request"), serial: query.get("serial") });
    else if (query.get("batch")) this.openBatch(query.get("batch"));
  }

  note(address) {
    amendAddress({ request: null, serial: null, batch: null, ...address });
  }

  open(address, make) {
    if (!this.element.contains(document.activeElement)) this.opener = document.activeElement;
    this.note(address);
    this.element.hidden = false;
    this.element.focus();
    fill(this.content.element);
    this.content.load(make);
  }

  // Ids can recur, within an instance or across them. The serial tells such requests apart.
  openRequest({ id, serial }) {
    this.open({ request: id, serial }, async (signal) => {
      const request = await this.view.source.explain({ id, serial }, signal);

      return explanation(this.view, request, !serial && request.matches > 1);
    });
  }

  openBatch(batch) {
    this.open({ batch }, (signal) => batchDetail(this.view, batch, signal));
  }

  close() {
    this.note({});
    this.content.loading?.abort();
    this.element.hidden = true;
    this.opener?.focus({ preventScroll: true });
  }
}
