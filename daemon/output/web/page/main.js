// The frame: which view is shown, in which language and colours, and the token.

let leaving = new AbortController(); // ends the view that is shown
let report = null; // a report's data

const isDark = () =>
  (choices.get("localStorage", "theme") ??
    (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light")) === "dark";

function banner() {
  const toggle = (id, label, value) =>
    button(
      label,
      () => {
        choices.set("localStorage", id, value);
        render();
        document.getElementById(id).focus();
      },
      { id },
    );

  return h(
    "header",
    report ? h("span.brand", "npuprof") : h("a.brand", { href: "#/" }, "npuprof"),
    report ? h("span.note", t("Report")) : h("a", { href: "#/" }, t("Node and sessions")),
    language() === "zh" ? toggle("language", "English", "en") : toggle("language", "中文", "zh"),
    isDark() ? toggle("theme", t("Light"), "light") : toggle("theme", t("Dark"), "dark"),
  );
}

// Replaces the view, and so ends what that was doing.
function newMain() {
  const main = h("main", { "aria-busy": "true" }, note(t("Loading…")));

  leaving.abort();
  leaving = new AbortController();
  document.title = "npuprof";
  document.documentElement.lang = language();
  document.documentElement.classList.toggle("dark", isDark());
  fill(document.body, banner(), h("p", { id: "stale", role: "alert" }), main);
  showHeartbeat();
  return main;
}

function askForToken({ detail }) {
  if (document.getElementById("token")) return;

  const input = h("input", {
    id: "token",
    type: "password",
    pattern: "[ -~]+",
    required: true,
    "aria-label": t("Token"),
  });
  const onsubmit = (event) => {
    event.preventDefault();
    choices.set("sessionStorage", "token", input.value.trim());
    render();
  };
  const form = card(
    "login",
    t("This daemon needs its token"),
    h("form.files", { onsubmit }, input, h("button.primary", t("Continue"))),
    detail.code === "wrong_token" && problem({ message: t("That is not the token.") }),
    note(t("It is kept until this tab closes.")),
  );

  fill(newMain(), form).setAttribute("aria-busy", false);
  input.focus();
}

function openView(main, signal) {
  const [view, ...ids] = readAddress().parts;

  if (report) return showSession(main, report.summary.session, reportSource(report), signal);
  if (view === "session" && ids.length === 1) return sessionView(main, ids[0], signal);
  if (view === "compare" && ids.length === 2) return compareView(main, ids, signal);
  return homeView(main, signal);
}

// The daemon's refusal ends with the command that lets the user in, if there is one.
function refusalCard({ message }) {
  const [reason, command] = message.split(/: (?=sudo )/);

  return card(
    "failure",
    t("This cannot be shown"),
    problem({ message: reason }),
    command && h("p", h("code", command)),
    button(t("Refresh"), render),
  );
}

function failureCard(error) {
  const isGone = error.code === "no_such_session";

  if (error.code === "user_not_allowed") return refusalCard(error);
  return card(
    "failure",
    t(isGone ? "This session does not exist, or was deleted" : "This cannot be shown"),
    problem(error),
    !report && h("a", { href: "#/" }, t("Node and sessions")),
    !isGone && button(t("Refresh"), render),
  );
}

async function render() {
  const main = newMain();

  await openView(main, leaving.signal).catch((error) => fill(main, failureCard(error)));
  main.setAttribute("aria-busy", false);
}

addEventListener("refused", askForToken);
addEventListener("hashchange", render);
addEventListener("DOMContentLoaded", () => {
  report = JSON.parse(document.getElementById("report")?.textContent ?? "null");
  render();
  if (!report) watchDaemon(() => document.querySelector("main .problem") && render());
});
