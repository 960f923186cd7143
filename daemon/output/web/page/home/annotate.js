// The dialogs that rename, label and delete a session.

function parseLabels(text) {
  const pairOf = (line) => {
    const [key, value] = line.split(/[=＝](.*)/);

    if (value == null || !key.trim()) throw new Error(t("A label is key=value, not “{}”.", line));
    return [key.trim(), value.trim()];
  };

  return new Map(
    text
      .split("\n")
      .filter((line) => line.trim())
      .map(pairOf),
  );
}

// A label that would not come back from the form as it is, is left out of it and so stays.
function labelLines(labels) {
  const fits = ([key, value]) =>
    !/[=＝]/.test(key) && [key, value].every((it) => /^(\S(.*\S)?)?$/.test(it));

  return Object.entries(labels).filter(fits).map(labelText).join("\n");
}

// Only what was edited is sent, so that someone else's change in the meantime is kept.
function editSession(session) {
  const name = h("input", { name: "name", value: session.name });
  const labels = h("textarea", { name: "labels", rows: 5 }, labelLines(session.labels));
  const [oldName, oldLabels] = [name.value, parseLabels(labels.value)];

  async function save() {
    const newLabels = parseLabels(labels.value);
    const set = [...newLabels].filter(([key, value]) => oldLabels.get(key) !== value);
    const removed = [...oldLabels.keys()].filter((key) => !newLabels.has(key));

    if (name.value === oldName && !set.length && !removed.length) return;
    await post(sessionPath(session.id), {
      name: name.value === oldName ? null : name.value.trim(),
      labels: Object.fromEntries(set),
      remove_labels: removed,
    });
  }

  const content = [
    note(session.id),
    field(t("Name"), name),
    field(t("Labels, a key=value on each line"), labels),
  ];
  return openDialog(t("Name and labels"), content, t("Save"), save);
}

function deleteSession({ id, name }) {
  const content = [name && h("p", name), note(id), h("p", t("This cannot be undone."))];

  return openDialog(t("Delete this session?"), content, t("Delete"), () =>
    api(sessionPath(id), {}, "DELETE"),
  );
}
