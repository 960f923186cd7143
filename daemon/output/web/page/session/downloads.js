// A session's files.

const PERFETTO = "https://ui.perfetto.dev";
const FILES = ["report.html", "trace_view.json.gz", "session.db"];
const SERVICE_FILES = ["request.csv", "batch.csv", "kvcache.csv", "service_summary.csv"];
const OPERATOR_FILES = ["kernel_details.csv", "op_statistic.csv", "step_trace_time.csv"];

// A link cannot carry a token, so with one the file passes through memory.
async function saveWithToken(link) {
  const href = URL.createObjectURL(await (await call(link.getAttribute("href"))).blob());

  h("a", { href, download: link.textContent }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

// Perfetto runs in the browser, and takes the trace as a message once it answers a ping.
async function openInPerfetto(session) {
  const viewer = window.open(PERFETTO);

  if (!viewer) throw new Error(t("The browser blocked the new window."));

  const buffer = await (await call(sessionPath(session.id, "trace_view.json.gz"))).arrayBuffer();
  const stop = () => (clearInterval(pinger), removeEventListener("message", onMessage));
  const pinger = setInterval(
    () => (viewer.closed ? stop() : viewer.postMessage("PING", PERFETTO)),
    200,
  );
  const onMessage = ({ source, origin, data }) => {
    if (source !== viewer || origin !== PERFETTO || data !== "PONG") return;
    stop();
    viewer.postMessage({ perfetto: { buffer, title: session.name || session.id } }, PERFETTO);
  };
  addEventListener("message", onMessage);
}

// `session.id` is the file's name. The summary has the id inside it, which may be another.
function downloadCard({ session, source }) {
  const status = h("div");
  const attempt = (work) =>
    work.then(
      () => fill(status),
      (error) => fill(status, problem(error)),
    );
  const onclick = (event) => {
    if (!choices.get("sessionStorage", "token")) return;
    event.preventDefault();
    attempt(saveWithToken(event.target));
  };
  const link = (name) =>
    h("a", { href: sessionPath(session.id, name), download: name, onclick }, name);
  const tablesOf = (summary) => [
    ...(hasRequests(summary) ? SERVICE_FILES : []),
    ...(summary.operators ? OPERATOR_FILES : []),
  ];
  const perfetto = button(t("Open in Perfetto"), () => attempt(openInPerfetto(session)), {
    title: t("Opens ui.perfetto.dev, which needs the internet. The trace stays in your browser."),
  });
  const files = h(".files", perfetto, FILES.map(link));

  source
    .summary()
    .then(tablesOf, () => [...SERVICE_FILES, ...OPERATOR_FILES])
    .then((names) => files.append(...names.map(link)));
  return card("downloads", t("Downloads"), files, status);
}
