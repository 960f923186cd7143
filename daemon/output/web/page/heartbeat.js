// Whether the daemon still answers. The event "back" says that it does again.

const HEARTBEAT_MS = 1000;
const SILENCE_MAX_MS = 2000;

// Without credentials, the browser gives it a connection of its own, so it does not wait behind a
// view's slow calls. A proxy may then refuse it, but only a proxy's 5xx says that the daemon is gone.
const isDaemonAlive = () =>
  fetch("healthz", {
    credentials: "omit",
    redirect: "manual",
    signal: AbortSignal.timeout(SILENCE_MAX_MS),
  }).then(
    (reply) => reply.status < 500,
    () => false,
  );

const heartbeat = { heardAt: Date.now(), isStale: false };

function showHeartbeat() {
  const text = "The daemon has not answered since {}. What is shown may be out of date.";
  const notice = document.getElementById("stale");

  document.body.classList.toggle("stale", heartbeat.isStale);
  notice.hidden = !heartbeat.isStale;
  refill(notice, heartbeat.isStale, (is) => is && t(text, date(heartbeat.heardAt)));
}

// Returns false if a view has said, by cancelling the event, that it recovers by itself.
const announceReturn = () => dispatchEvent(new Event("back", { cancelable: true }));

async function watchDaemon(onReturn) {
  if (!document.hidden) {
    const wasStale = heartbeat.isStale;

    // Twice, since one answer can be late because the browser was busy.
    heartbeat.isStale = !(await isDaemonAlive()) && !(await isDaemonAlive());
    if (!heartbeat.isStale) heartbeat.heardAt = Date.now();
    showHeartbeat();
    if (wasStale && !heartbeat.isStale && announceReturn()) onReturn();
  }
  setTimeout(watchDaemon, HEARTBEAT_MS, onReturn);
}
