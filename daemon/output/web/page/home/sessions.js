// The list of sessions: searched and paged by the daemon, and chosen here for a comparison.

const SESSIONS_MS = 5000;
const SESSIONS_PER_PAGE = 10;
const TYPING_MS = 200;

const sessionLink = ({ id, name }) => h("a", { href: addressOf("session", id) }, name || id);

// The sessions that are to be compared. They stay chosen across pages and searches.
const chosenSides = new Map(); // "A" or "B", by id

const runsOfSide = (side) => [...chosenSides.keys()].filter((id) => chosenSides.get(id) === side);

class SessionList {
  constructor(signal) {
    const { query } = readAddress();

    this.offset = Math.max(parseInt(query.get("offset")) || 0, 0);
    this.actions = new Actions(() => this.panel.refresh());
    this.search = h("input", {
      id: "search",
      type: "search",
      value: query.get("search"),
      placeholder: t("Search names, labels and ids"),
      "aria-label": t("Search names, labels and ids"),
      oninput: () => this.searchSoon(),
    });
    this.onlyPinned = h("input", {
      id: "only-pinned",
      type: "checkbox",
      checked: query.has("pinned"),
      onchange: () => this.turnTo(0),
    });
    this.list = h("div");
    this.panel = new LivePanel(this.list, SESSIONS_MS, signal, (get) => this.load(get));
    this.element = h(
      "section.card",
      { id: "sessions" },
      h(
        ".toolbar",
        h("h2", t("Sessions")),
        h("label.note", this.onlyPinned, t("Pinned only")),
        this.search,
      ),
      this.panel.element,
      this.actions.failure,
    );
    signal.addEventListener("abort", () => clearTimeout(this.timer));
  }

  get filter() {
    return {
      search: this.search.value.replace(/\s+/g, " ").trim() || null,
      pinned: this.onlyPinned.checked || null,
    };
  }

  searchSoon() {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.turnTo(0), TYPING_MS);
  }

  turnTo(offset) {
    this.offset = offset;
    amendAddress({ ...this.filter, offset: offset || null });
    this.panel.refresh();
  }

  async load(get) {
    const page = await get("sessions", {
      ...this.filter,
      offset: this.offset,
      limit: SESSIONS_PER_PAGE,
    });
    const last = SESSIONS_PER_PAGE * Math.max(Math.ceil(page.total / SESSIONS_PER_PAGE) - 1, 0);

    if (this.offset > 0 && this.offset >= page.total) return this.turnTo(last);
    this.page = page;
    this.show();
  }

  show() {
    const isFiltered = Object.values(this.filter).some(Boolean);
    const ifEmpty = isFiltered ? t("No session matches.") : t("No session yet. Start one above.");

    refill(this.list, [this.page, isFiltered, ...chosenSides], ([{ sessions }]) => [
      sessions.length ? table(this.columns(), sessions) : note(ifEmpty),
      (sessions.length > 0 || chosenSides.size > 0) &&
        h(".toolbar.footer", this.compareBar(), this.pager()),
    ]);
  }

  columns() {
    const isClosed = (it) => !it.error && it.state !== "recording";
    const readable = this.page.sessions.filter((it) => !it.error);
    const sideColumn = (side) => [
      this.sideButton(side, readable, t("All on this page as {}", side)),
      (it) => (it.error ? "" : this.sideButton(side, [it], `${side} ${it.id}`)),
      "side",
    ];

    return [
      sideColumn("A"),
      sideColumn("B"),
      [t("Name"), sessionCell],
      [t("Started"), (it) => date(it.started_at), "time"],
      figure(t("Length"), (it) => (isClosed(it) ? withUnit("s")(it.duration_s) : null)),
      figure(t("Size"), (it) => (it.error ? null : fileSize(it.size_bytes))),
      ["", (it) => this.manageButtons(it, isClosed(it)), "manage"],
    ];
  }

  sideButton(side, sessions, label) {
    const isChosen =
      sessions.length > 0 && sessions.every(({ id }) => chosenSides.get(id) === side);
    const toggle = () => {
      for (const { id } of sessions)
        if (isChosen) chosenSides.delete(id);
        else chosenSides.set(id, side);
      this.show();
    };

    return button(side, toggle, {
      "aria-pressed": `${isChosen}`,
      "aria-label": label,
      title: label,
    });
  }

  manageButtons(session, isClosed) {
    const { id, pinned, state } = session;
    const looks = (label, disabled) => ({
      class: "link",
      disabled,
      "aria-label": `${label} ${id}`,
    });
    const pinLabel = pinned ? t("Unpin") : t("Pin");
    const pin = () => api(sessionPath(id, "pin"), {}, pinned ? "DELETE" : "POST");
    const edit = () => editSession(session).then(() => this.panel.refresh());
    const remove = async () => {
      if (await deleteSession(session)) chosenSides.delete(id);
      this.panel.refresh();
    };

    return [
      button(t("Edit"), edit, looks(t("Edit"), !isClosed)),
      this.actions.button(pinLabel, pin, looks(pinLabel, !!session.error && !pinned)),
      button(t("Delete"), remove, looks(t("Delete"), pinned || state === "recording")),
    ];
  }

  compareBar() {
    const [a, b] = ["A", "B"].map((side) => runsOfSide(side).sort());
    const compare = () => (location.hash = comparisonAddress(a, b));
    const clear = () => (chosenSides.clear(), this.show());

    return h(
      ".files",
      button(t("Compare"), compare, { id: "compare", disabled: !a.length || !b.length }),
      chosenSides.size
        ? note(t("Runs: {} of A, {} of B", a.length, b.length), button(t("Clear"), clear))
        : note(t("Choose runs as A, the baseline, and as B. Three or more a side show the noise.")),
    );
  }

  pager() {
    const { total, offset, next_offset, sessions } = this.page;
    const turn = (id, label, to, disabled) =>
      button(label, () => this.turnTo(to), { id, disabled, "aria-label": label });

    if (total <= sessions.length) return null;
    return [
      h(
        "span.note",
        { id: "shown" },
        t("{} to {} of {}", offset + 1, offset + sessions.length, total),
      ),
      turn("newer", t("Newer"), Math.max(offset - SESSIONS_PER_PAGE, 0), offset === 0),
      turn("older", t("Older"), next_offset, next_offset == null),
    ];
  }
}

function sessionCell(session) {
  const { error, pinned } = session;

  return [
    sessionLink(session),
    !error && endingBadge(session),
    pinned && badge(t("pinned")),
    shownLabels(session).map((label) => h("span.badge.tag", label)),
    error && problem({ message: error }),
  ];
}
