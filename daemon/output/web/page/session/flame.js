// Where Python's time went in a range, as a flame graph that hangs from each process.

const FRAME_HEIGHT = 17;
const FRAME_SHARE_MIN = 0.001; // a narrower one appears once a caller of it is clicked
const OWNER_COLOURS = { user: "orange", engine: "blue", library: "grey" };

// The frames come callers first, each with its depth.
function frameTree({ total_ms, frames }) {
  const root = { name: t("All processes"), ms: total_ms, callees: [] };
  const path = [root];

  for (const frame of frames) {
    const caller = path[frame.depth];
    const name = frame.depth ? frame.name : dotted([frame.instance, translate(frame.name)]);

    caller.callees.push((path[frame.depth + 1] = { ...frame, name, caller, callees: [] }));
  }
  return root;
}

// The callers of `focus` span the whole width, as it does. Shares are of that width.
function placeFrames(focus) {
  const placed = [];
  const place = (frame, row, left) => {
    if (frame.ms < FRAME_SHARE_MIN * focus.ms) return;
    placed.push({ frame, row, left, width: frame.ms / focus.ms });
    for (const callee of frame.callees.sort((a, b) => b.ms - a.ms)) {
      place(callee, row + 1, left);
      left += callee.ms / focus.ms;
    }
  };

  for (let frame = focus.caller; frame; frame = frame.caller)
    placed.unshift({ frame, row: (frame.depth ?? -1) + 1, left: 0, width: 1 });
  place(focus, placed.length, 0);
  return placed;
}

function flameGraph(flame) {
  const root = frameTree(flame);
  const graph = h(".frames");
  const box = ({ frame, row, left, width }) =>
    button(frame.name, () => (show(frame), graph.children[row].focus({ preventScroll: true })), {
      class: "frame",
      title: dotted([frame.name, frame.module, duration(frame.ms), percent(frame.ms / root.ms)]),
      style: {
        top: `${row * FRAME_HEIGHT}px`,
        left: `${100 * left}%`,
        width: `${100 * width}%`,
        background: `color-mix(in srgb, var(--${OWNER_COLOURS[frame.owner] ?? "teal"}) 34%, var(--card))`,
      },
    });
  const key = ([owner, colour]) => h("span.key", swatch(colour), t(`owner.${owner}`));

  function show(focus) {
    const placed = placeFrames(focus);

    graph.style.height = `${FRAME_HEIGHT * (1 + Math.max(...placed.map(({ row }) => row)))}px`;
    fill(graph, placed.map(box));
  }

  if (!flame.frames.length) return note(t("No Python was at work in this range."));
  show(root);
  return h(
    "figure",
    h(
      "figcaption",
      h("span.note", t("{} in all. Click a function to widen it.", duration(root.ms))),
      Object.entries(OWNER_COLOURS).map(key),
    ),
    h(".flames", graph),
  );
}

// Gives the card, and what shows a range in it.
function flameCard(view) {
  const graph = new Slot(view.signal);
  const idle = tickBox(t("Count waiting too"), { onchange: () => show(shown) });
  let shown = null;

  async function draw(signal) {
    const summary = await view.source.summary();

    if (!summary.receipt.stacks) return note(t("No Python stacks were sampled in this session."));
    return [
      view.isReport && shown && note(t("A report has the flame graph of the whole session only.")),
      flameGraph(await view.source.flame(shown, idle.control.checked, signal)),
    ];
  }

  function show(range, ready) {
    shown = range;
    graph.load(draw, ready);
  }

  const heading = h(".toolbar", h("h2", t("Flame graph")), !view.isReport && idle);
  return { element: h("section.card", { id: "flame" }, heading, graph.element), show };
}
