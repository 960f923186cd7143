// One session, on the daemon's page or in a report. Each part appears as its data comes.

function sessionHeading(session, summary) {
  const engines = (summary?.instances ?? []).map((it) =>
    [it.name, it.engine && `(${[it.engine, it.engine_version].filter(Boolean).join(" ")})`]
      .filter(Boolean)
      .join(" "),
  );
  const labels = Object.entries(session.labels)
    .filter(([key, value]) => key !== session.labels.trigger || value !== session.name)
    .map(([key, value]) => `${key}=${value}`);
  const facts = [
    date(session.started_at),
    withUnit("s")(session.duration_s),
    ...engines,
    ...labels,
  ];
  const isSimulated = summary?.devices.some((device) => device.simulated);

  document.title = `${session.name || session.id} · npuprof`;
  return [
    h(
      "h1",
      session.name || session.id,
      stateBadge(session.state),
      isSimulated && badge(t("simulated devices"), "warning"),
    ),
    note([session.name && session.id, ...facts].filter(Boolean).join(" · ")),
    session.state === "recording" &&
      h(
        "p.notice",
        t("Still recording. This is the session so far."),
        button(t("Refresh"), render),
      ),
    session.state === "interrupted" &&
      h("p.notice", t("The recording was cut short. This is what reached the disk.")),
  ];
}

function summaryTop(summary, findings) {
  const hasRequests = countRequests(summary) > 0;
  const isEmpty = !hasRequests && !summary.operators;

  return [
    hasRequests && headline(summary),
    waitingNote(summary.requests),
    isEmpty && h("p.notice", { id: "empty" }, t("No request was recorded in this session.")),
    h(".pair", card("findings", t("Findings"), findings), receiptCard(summary.receipt)),
    hasRequests &&
      card(
        "latency",
        t("Latency"),
        h(".histograms", histograms(summary.histograms)),
        latencyTable(summary),
      ),
  ];
}

function summaryBottom(summary, source) {
  const { nodes, instances, phases, devices } = summary;
  const mean = (device, metric) => device.counters[metric]?.mean;

  return [
    nodes.length > 0 && card("nodes", t("Nodes"), nodesTable(nodes)),
    instances.length > 1 && card("instances", t("Instances"), partsTable(instances)),
    phases.length > 0 && card("phases", t("Phases"), partsTable(phases)),
    devices.length > 0 &&
      card("devices", t("Devices, on average"), table([...nodeColumn(devices), ...deviceColumns(mean)], devices)),
    source.id != null && summary.session.state !== "recording" && downloadCard(summary),
  ];
}

// `session` is its description, which is at hand long before its summary.
async function showSession(main, session, source, signal) {
  const [heading, top, middle, operators, bottom, findings] = Array.from({ length: 6 }, () =>
    h("div"),
  );

  const exploring = source.chart(null).then((chart) => {
    if (signal.aborted) return null;

    const explorer = new Explorer(source, chart, signal);

    fill(middle, explorer.element);
    return explorer;
  });
  const showRange = async (from, to) => (await exploring).reveal(from, to);

  async function summarize() {
    const summary = await source.summary();

    if (signal.aborted) return;
    fill(heading, sessionHeading(session, summary));
    fill(findings, note(t("Loading…")));
    fill(top, summaryTop(summary, findings));
    fill(bottom, summaryBottom(summary, source));
    if (summary.operators) fill(operators, operatorCards(await source.operators()));
    fill(findings, findingList(await source.findings(), session, showRange));
  }

  fill(heading, sessionHeading(session));
  fill(top, h(".card.loading", note(t("Loading…"))));
  fill(main, heading, top, middle, operators, bottom);
  await Promise.all([exploring, summarize()]);
}

async function sessionView(main, name, signal) {
  const session = await api(sessionPath(name));

  if (!signal.aborted) await showSession(main, session, daemonSource(session.id), signal);
}
