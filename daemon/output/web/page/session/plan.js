// The plan: a form of settings, load and limits to try. A question is its fields as the address
// has them, with the changed settings in `set`.

const LOOSEST_LIMIT = "86400s"; // any limit makes a plan find its curve
const PERCENTILES = ["p99", "p90", "p50"];

// The API's parameters: without the changes, and with them.
function planQueries(question) {
  const { instance, phase, percentile, ttft_limit, tpot_limit, ...changes } = question;
  const recorded = {
    instance,
    phase,
    percentile,
    ttft_limit: ttft_limit ? `${ttft_limit}ms` : LOOSEST_LIMIT,
    tpot_limit: tpot_limit && `${tpot_limit}ms`,
  };

  return [recorded, { ...recorded, ...changes }];
}

const settingsIn = ({ set }) => new Map(set?.split(",").map((pair) => pair.split("=")));

// A report has an answer only for each instance as it was.
function addressedQuestion({ isReport }) {
  const fields = [...new URLSearchParams(readAddress().query.get("plan") ?? "")];

  return Object.fromEntries(fields.filter(([name]) => !isReport || name === "instance"));
}

class Planner {
  constructor(view, { instances, phases }, findings) {
    const serving = instances.filter((it) => it.requests.finished > 0);

    Object.assign(this, { view, findings, instances: serving.length ? serving : instances });
    this.phases = phases.filter((phase) => phase.name);
    this.question = { instance: this.instances[0]?.name, ...addressedQuestion(view) };
    this.controls = new Slot(view.signal);
    this.answer = new Slot(view.signal, { id: "answer" });
    this.element = h(
      ".planning",
      h("aside.card", { id: "plan" }, this.scope(), this.controls.element),
      this.answer.element,
    );
  }

  // The plan as recorded is asked for again only when its question changes.
  recorded() {
    const [query] = planQueries(this.question);
    const key = JSON.stringify(query);

    if (key !== this.recordedKey) this.askRecorded = once(() => this.view.source.plan(query));
    this.recordedKey = key;
    return this.askRecorded();
  }

  ask(question) {
    this.question = Object.fromEntries(Object.entries(question).filter(([, value]) => value));
    amendAddress({ plan: new URLSearchParams(this.question) });
    return this.answer.load(async (signal) => {
      const [plain, changed] = planQueries(this.question);
      const isChanged = Object.keys(changed).length > Object.keys(plain).length;
      const recorded = await this.recorded();
      const tried = isChanged ? await this.view.source.plan(changed, signal) : recorded;

      return planAnswer(recorded, tried, this.question, (it) => this.adopt(it), signal);
    });
  }

  // Another instance has other settings, so the form is made anew.
  begin(question) {
    const answered = this.ask(question);
    const basis = () =>
      this.recorded().then(
        (plan) => plan.basis,
        () => null,
      );

    return Promise.all([answered, this.controls.load(async () => this.form(await basis()))]);
  }

  adopt(settings) {
    const all = new Map([...settingsIn(this.question), ...Object.entries(settings)]);
    const set = [...all].map((pair) => pair.join("=")).join(",");

    this.begin({ ...this.question, set, optimize: null });
  }

  scope() {
    const { instance, phase } = this.question;
    const names = (all) => all.map(({ name }) => [name, name]);
    const toInstance = ({ target }) =>
      this.begin({ instance: target.value, phase: this.question.phase });
    const toPhase = ({ target }) => this.ask({ ...this.question, phase: target.value });

    return [
      this.instances.length > 1 &&
        labelled(t("Instance"), dropdown("instance", names(this.instances), instance, toInstance)),
      this.phases.length > 1 &&
        !this.view.isReport &&
        labelled(
          t("Load of phase"),
          dropdown("phase", [["", t("The busiest")], ...names(this.phases)], phase, toPhase),
        ),
    ];
  }

  suggestions() {
    const gains = this.findings.filter(
      ({ gain, instance }) => gain && instance === this.question.instance,
    );
    const item = ({ gain }) =>
      h(
        "p.suggestion",
        translate(gain.text),
        " ",
        this.view.isReport
          ? h("code", gain.flags)
          : linkButton(t("Try it"), () => this.adopt({ [gain.setting]: gain.to })),
      );

    return gains.length > 0 && [h("h3", t("Settings to try")), gains.map(item)];
  }

  // An empty field keeps the recorded value, which it shows.
  settingField([name, recorded]) {
    const value = settingsIn(this.question).get(name);
    const options = [
      ["", `${recorded}`],
      [`${!recorded}`, `${!recorded}`],
    ];
    const control =
      typeof recorded === "boolean"
        ? dropdown(`set.${name}`, options, value)
        : h("input", {
            name: `set.${name}`,
            type: "number",
            step: "any",
            value,
            placeholder: recorded,
          });

    return labelled(h("code", name), control);
  }

  form(basis) {
    const field = (name, label, more) =>
      labelled(
        label,
        h("input", {
          name,
          type: "number",
          min: 0,
          step: "any",
          value: this.question[name],
          ...more,
        }),
      );
    const onsubmit = (event) => (event.preventDefault(), this.submit(event));

    if (this.view.isReport)
      return [this.suggestions(), note(t("Trying settings of your own takes the daemon."))];
    return h(
      "form",
      { onsubmit },
      this.suggestions(),
      basis && [
        h("h3", t("Settings")),
        Object.entries(basis.settings).map((it) => this.settingField(it)),
      ],
      h("h3", t("Load")),
      field("rate", t("Requests per second")),
      field("concurrency", t("Or requests at a time"), {
        step: 1,
        placeholder: basis?.concurrency,
      }),
      field("replicas", t("Replicas"), { step: 1, placeholder: basis?.replicas }),
      h("h3", t("Limits")),
      field("ttft_limit", "TTFT, ms"),
      field("tpot_limit", "TPOT, ms"),
      labelled(
        t("Percentile"),
        dropdown(
          "percentile",
          PERCENTILES.map((it) => [it, it]),
          this.question.percentile,
        ),
      ),
      h(
        ".files",
        h("button.primary", t("Predict")),
        h("button", { name: "optimize", value: "true" }, t("Find the best")),
      ),
    );
  }

  submit({ target, submitter }) {
    const fields = [...new FormData(target)].filter(([, value]) => value);
    const isSetting = ([name]) => name.startsWith("set.");
    const set = fields
      .filter(isSetting)
      .map(([name, value]) => `${name.slice("set.".length)}=${value}`);
    const { instance, phase } = this.question;

    this.ask({
      instance,
      phase,
      ...Object.fromEntries(fields.filter((field) => !isSetting(field))),
      set: set.join(","),
      optimize: submitter?.value,
    });
  }
}

// A plan does without the findings, which only suggest what to try.
function planTab(view) {
  return slot(view, async () => {
    const summary = await view.source.summary();
    const { findings } = await view.source.findings().catch(() => ({ findings: [] }));
    const planner = new Planner(view, summary, findings);

    await planner.begin(planner.question);
    return planner.element;
  });
}
