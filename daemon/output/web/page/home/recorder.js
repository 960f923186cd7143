// Switches the flight recorder, and saves what it holds.

function recorderState({ recorder }) {
  if (!recorder) return t("It is off, so nothing is kept for the history or for triggers.");

  const { held_s, seconds, bytes, max_bytes, dropped_events } = recorder;
  return [
    t(
      "It holds the last {} s of {}, in {} of {}.",
      Math.floor(held_s),
      withUnit("s")(seconds),
      fileSize(bytes),
      fileSize(max_bytes),
    ),
    dropped_events > 0 && [" ", t("{} events were dropped.", number(dropped_events))],
  ];
}

function triggerCounts({ triggers }) {
  const count = ([name, { firings, saves }]) =>
    t("{}: fired {}, saved {}", wordFor("trigger", name), number(firings), number(saves));

  return Object.entries(triggers)
    .filter(([, { firings }]) => firings > 0)
    .map(count)
    .join(" · ");
}

function recorderPanel(signal) {
  const actions = new Actions(() => panel.refresh());
  const [state, triggers] = [h("p", { id: "recorder-state" }), note()];
  const input = (label, name, placeholder) => field(t(label), h("input", { name, placeholder }));
  const set = (settings) => post("recorder", settings);
  const save = async (parameters) => openNewSession(await post("snapshot", parameters), signal);
  const onButton = h("button", { id: "recorder-on" }, t("Turn on"));
  const offButton = actions.button(t("Turn off"), () => set({ seconds: 0 }), {
    id: "recorder-off",
  });
  const saveButton = h("button.primary", { id: "save" }, t("Save"));
  const forms = h(
    ".forms",
    actions.form(
      "form.inline",
      set,
      input("Keep the last", "seconds", "60s, 5m"),
      input("In at most", "size", "64M"),
      onButton,
      offButton,
    ),
    actions.form(
      "form.inline",
      save,
      input("Name of the session", "name"),
      input("Labels", "labels", "key=value,…"),
      input("Only the last", "before", "30s"),
      saveButton,
    ),
  );

  const content = [state, triggers, forms, actions.failure];
  const panel = new LivePanel(content, LIVE_MS, signal, async (get) => {
    const answer = await get("recorder");

    fill(state, recorderState(answer));
    fill(triggers, triggerCounts(answer));
    onButton.textContent = answer.recorder ? t("Apply") : t("Turn on");
    offButton.disabled = saveButton.disabled = !answer.recorder;
  });
  return panel;
}
