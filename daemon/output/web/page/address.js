// Each view has a URL: #/, #/session/ID?view=&from=&to=&request=, and #/compare/A/B.

function readAddress() {
  const [path, query] = location.hash.slice(1).split(/\?(.*)/);
  const decode = (part) => new URLSearchParams(`part=${part}`).get("part"); // which never throws

  return { parts: path.split("/").filter(Boolean).map(decode), query: new URLSearchParams(query) };
}

const addressOf = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;

// Notes a change within the view. Null takes a parameter out. The Back button undoes a step.
function amendAddress(changes, { parts = readAddress().parts, isStep = false } = {}) {
  const { query } = readAddress();

  for (const [name, value] of Object.entries(changes))
    if (value == null) query.delete(name);
    else query.set(name, value);

  const address = addressOf(...parts) + (String(query) && `?${query}`);
  history[isStep ? "pushState" : "replaceState"](null, "", address);
}

// A browser may refuse storage, above all to a file. Choices then last as long as the page.
const choices = {
  kept: {},
  get(storage, name) {
    try {
      return this.kept[name] ?? window[storage].getItem(`npuprof.${name}`);
    } catch {
      return null;
    }
  },
  set(storage, name, value) {
    this.kept[name] = value;
    try {
      window[storage].setItem(`npuprof.${name}`, value);
    } catch {}
  },
};
