// One session, on the daemon's page or in a report. A tab is made when it is first shown, and each
// of its parts appears as its data comes.

const SESSION_TABS = [
  { name: "overview", title: "Overview", make: overviewTab },
  { name: "timeline", title: "Timeline", make: timelineTab },
  { name: "requests", title: "Requests", make: requestsTab, applies: hasRequests },
  { name: "plan", title: "Plan", make: planTab, applies: hasRequests },
  { name: "operators", title: "Operators", make: operatorsTab, applies: (it) => it.operators },
];

function sessionHeading({ session, clock }, summary) {
  const engines = (summary?.instances ?? []).map(({ name, engine, engine_version }) =>
    engine ? `${name} (${[engine, engine_version].filter(Boolean).join(" ")})` : name,
  );
  const began = `${clock.day(0)} ${clock.time(0, 0)}`;
  const facts = [session.id, `${began} ${clock.zone()}`, withUnit("s")(session.duration_s)];
  const title = session.name || t("Session of {}", began);
  const isSimulated = summary?.devices.some((device) => device.simulated);

  document.title = `${title} · npuprof`;
  return [
    h(
      "h1",
      title,
      session.state === "complete" ? endingBadge(session) : stateBadge(session.state),
      summary?.receipt.events.dropped > 0 && badge(t("events were dropped"), "warning"),
      isSimulated && badge(t("simulated devices"), "warning"),
    ),
    note(dotted([...facts, ...engines, ...shownLabels(session)])),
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

// What the parts of a session's page share.
class SessionView {
  constructor(session, source, signal) {
    Object.assign(this, { session, source, signal, isReport: source.id == null, pending: [] });
    this.clock = new Clock(session);
    this.panel = new Panel(this);
    this.heading = h("div", sessionHeading(this));
    this.tabs = SESSION_TABS.map((tab) => ({
      ...tab,
      button: button(t(tab.title), () => this.showTab(tab.name), { role: "tab", name: tab.name }),
      pane: h("div", { role: "tabpanel", hidden: true }),
    }));
    this.element = [
      this.heading,
      h(
        "nav.tabs",
        { role: "tablist" },
        this.tabs.map((tab) => tab.button),
      ),
      this.tabs.map((tab) => tab.pane),
      this.panel.element,
    ];
  }

  // A failed summary is told by the tabs that need it.
  async open() {
    const { query } = readAddress();
    const named = this.tabs.find(({ name }) => name === query.get("view"));
    const described = this.source.summary().then(
      (it) => this.describe(it),
      () => {},
    );

    this.select(named?.name ?? (addressedRange() ? "timeline" : "overview"));
    this.panel.restore(query);
    await Promise.all([described, ...this.pending]);
  }

  describe(summary) {
    if (this.signal.aborted) return;
    fill(this.heading, sessionHeading(this, summary));
    for (const { button, pane, applies } of this.tabs)
      button.hidden = !!applies && !applies(summary) && pane.hidden;
  }

  select(name) {
    for (const tab of this.tabs) {
      tab.pane.hidden = tab.name !== name;
      tab.button.setAttribute("aria-selected", tab.name === name);
      if (tab.name === name && !tab.pane.firstChild) fill(tab.pane, tab.make(this));
    }
  }

  showTab(name, address) {
    amendAddress({ view: name, ...address }, { isStep: true });
    if (name === "requests") this.requestTable?.refresh();
    this.select(name);
  }

  // With a margin, so that what came before and after is seen too.
  reveal([start, end], leastMargin_s) {
    const margin = Math.max((end - start) / 10, leastMargin_s);
    const [from, to] = [start - margin, end + margin];

    this.showTab("timeline", { from, to });
    this.explorer?.zoom([from, to]);
    this.explorer?.card.focus({ preventScroll: true });
  }
}

// `session` is its description, which is at hand long before its summary.
function showSession(main, session, source, signal) {
  const view = new SessionView(session, source, signal);

  fill(main, view.element);
  return view.open();
}

// `latest`, and a session's name, may later mean another one. So the address gets the id.
async function sessionView(main, name, signal) {
  const session = await api(sessionPath(name));

  if (signal.aborted) return;
  amendAddress({}, { parts: ["session", session.id] });
  await showSession(main, session, daemonSource(session.id, signal), signal);
}
