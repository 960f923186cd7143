// A session's requests as a table to sort, filter and search.

const REQUESTS_ON_A_PAGE = 50;
const OUTCOMES = ["finished", "aborted", "failed", "partial"];

// [the API's name for its order, title, field, format]
const REQUEST_FIGURES = [
  ["input_tokens", "Tokens in", "input_tokens", number],
  ["output_tokens", "Tokens out", "output_tokens", number],
  ["queue", "Queue time", "queue_ms", duration],
  ["ttft", "TTFT", "ttft_ms", duration],
  ["tpot", "TPOT", "tpot_ms", duration],
  ["e2e", "End to end", "e2e_ms", duration],
];

class RequestTable {
  constructor(view, instances) {
    const { query } = readAddress();
    const isKnown = REQUEST_FIGURES.some(([sort]) => sort === query.get("sort"));

    this.view = view;
    this.query = {
      search: query.get("search") || null,
      instance: query.get("instance") || null,
      outcome: query.get("outcome") || null,
      sort: isKnown ? query.get("sort") : "arrival",
      reverse: query.has("reverse") || null,
    };
    this.rows = new Slot(view.signal);
    this.inRange = h("span");
    this.element = h(
      "section.card",
      { id: "requests" },
      this.filters(instances),
      this.rows.element,
    );
  }

  filters(instances) {
    const filter = (name, any, options) =>
      dropdown(name, [["", any], ...options], this.query[name], ({ target }) =>
        this.change({ [name]: target.value || null }),
      );
    const search = h("input", {
      type: "search",
      name: "search",
      value: this.query.search,
      maxlength: 256,
      placeholder: t("Search by id"),
      "aria-label": t("Search by id"),
      oninput: () => this.change({ search: search.value.trim() || null }, pause(SETTLE_MS)),
    });

    return h(
      ".filters",
      search,
      instances.length > 1 &&
        filter(
          "instance",
          t("Any instance"),
          instances.map(({ name }) => [name, name]),
        ),
      filter(
        "outcome",
        t("Any outcome"),
        OUTCOMES.map((outcome) => [outcome, t(outcome)]),
      ),
      this.inRange,
    );
  }

  // The timeline's range may have changed since this was last in sight.
  refresh() {
    const range = addressedRange()?.map((time) => Math.max(time, 0));
    const onchange = ({ target }) => ((this.range = target.checked ? range : null), this.show(0));

    this.range &&= range;
    fill(
      this.inRange,
      range &&
        tickBox(t("Arrived {}", this.view.clock.between(range)), {
          checked: !!this.range,
          onchange,
        }),
    );
    return this.show(0);
  }

  change(changes, ready) {
    amendAddress(Object.assign(this.query, changes));
    return this.show(0, ready);
  }

  // The buttons are made anew, so the focus is handed to the one that takes the clicked one's place.
  async show(offset, ready) {
    const query = { ...this.query, range: this.range, offset, limit: REQUESTS_ON_A_PAGE };
    const clicked =
      this.rows.element.contains(document.activeElement) && document.activeElement.name;

    await this.rows.load(
      async (signal) => this.page(await this.view.source.requests(query, signal), offset),
      ready,
    );
    if (clicked)
      this.rows.element.querySelector(`[name="${clicked}"]`)?.focus({ preventScroll: true });
  }

  sorter(sort, title) {
    const isChosen = this.query.sort === sort;
    const isRising = (sort === "arrival") !== !!this.query.reverse;
    const onclick = () => this.change({ sort, reverse: (isChosen && !this.query.reverse) || null });

    return button([t(title), isChosen && (isRising ? " ↑" : " ↓")], onclick, {
      class: "sorter",
      name: sort,
    });
  }

  page({ requests, total, sample }, offset) {
    const { view } = this;
    const end = offset + requests.length;
    const turn = (name, label, to, disabled) =>
      button(label, () => this.show(to), { name, disabled });
    const columns = [
      [t("Request"), (request) => requestLink(view, request)],
      [t("Instance"), (request) => request.instance],
      [t("Outcome"), (request) => t(request.outcome), "when"],
      figure(this.sorter("arrival", "Arrival"), (request) => view.clock.time(request.arrived_s)),
      ...REQUEST_FIGURES.map(([sort, title, field, format]) =>
        figure(this.sorter(sort, title), (request) => format(request[field])),
      ),
    ];
    const count = total
      ? t("{} to {} of {}", number(offset + 1), number(end), number(total))
      : t("No request matches.");

    return [
      sample &&
        h(
          "p.notice",
          t(
            "The report holds {} of {} requests: the largest by each column, and the longest of each stretch.",
            ...sample.map(number),
          ),
        ),
      h(
        ".toolbar",
        h("span.note", { id: "found", role: "status" }, count),
        turn("previous", t("Previous"), offset - REQUESTS_ON_A_PAGE, offset === 0),
        turn("next", t("Next"), end, end >= total),
      ),
      table(columns, requests),
    ];
  }
}

// The table needs the summary only for the instances' names.
function requestsTab(view) {
  return slot(view, async () => {
    const { instances } = await view.source.summary().catch(() => ({ instances: [] }));

    view.requestTable = new RequestTable(view, instances);
    await view.requestTable.refresh();
    return view.requestTable.element;
  });
}
