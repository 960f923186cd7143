// Calls to the daemon.

const unanswered = () => new Error(t("The daemon does not answer."));

// `options` are those of fetch(). A call that is aborted fails with the signal's reason.
async function call(path, query = {}, method = "GET", options = {}) {
  const token = choices.get("sessionStorage", "token");
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null));
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const url = path + (String(given) && `?${given}`);
  const reply = await fetch(url, { method, headers, ...options }).catch(() =>
    Promise.reject(options.signal?.reason ?? unanswered()),
  );

  if (reply.ok) return reply;
  const { error } = await reply
    .json()
    .catch(() => ({ error: { message: `HTTP ${reply.status}` } }));
  if (reply.status === 401) dispatchEvent(new CustomEvent("refused", { detail: error }));
  throw Object.assign(new Error(error.message), { code: error.code, status: reply.status });
}

const api = async (...request) => (await call(...request)).json();
const sessionPath = (id, name) => `sessions/${encodeURIComponent(id)}${name ? `/${name}` : ""}`;
