// The home page. Each card loads and fails by itself.

// The list of sessions follows at once when a window opens or closes.
function capturePanel(signal, sessions) {
  const control = captureControl(signal, () => panel.refresh());
  let open;
  const panel = new LivePanel(control.element, LIVE_MS, signal, async (get) => {
    const status = await get("status");

    if (status.session?.id !== open) sessions.refresh();
    open = status.session?.id;
    control.show(status);
  });

  return panel;
}

async function homeView(main, signal) {
  const refusal = await errorOf(api("status"));

  if (refusal?.status === 401 || refusal?.status === 403) throw refusal;
  if (signal.aborted) return;

  const sessions = new SessionList(signal);
  const capture = capturePanel(signal, sessions.panel);
  const recorder = recorderPanel(signal);
  const past = new HistoryCard(signal);
  const traffic = routePanel("engines", signal, liveTraffic);
  const devices = routePanel("devices", signal, liveDevices);
  const engines = routePanel("agents", signal, liveEngines);
  const forgetErrors = (event) => {
    event.preventDefault(); // what has been typed stays
    for (const outcome of main.querySelectorAll(".outcome")) fill(outcome);
  };

  addEventListener("back", forgetErrors, { signal });
  fill(
    main,
    h("section.card", capture.element, h("div", { id: "load" }, traffic.element)),
    card("recorder", t("Flight recorder"), recorder.element),
    past.element,
    sessions.element,
    card("devices", t("Devices"), devices.element),
    card("engines", t("Engines"), engines.element),
  );
  const panels = [capture, traffic, recorder, past.panel, sessions.panel, devices, engines];
  await Promise.all(panels.map((panel) => panel.ready));
}
