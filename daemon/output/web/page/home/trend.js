// A chart of the history: a figure of each interval, on the wall clock.

const TREND_HEIGHT = 120;

const unixSeconds = (text) => Date.parse(text) / 1000;

// A point in the middle of each interval, and a gap where the recorder was off.
function trendData(lines, { intervals, to }) {
  const rows = intervals.flatMap((it, i) => {
    const start = unixSeconds(it.start);
    const end = Math.min(start + it.duration_s, unixSeconds(to));
    const point = [(start + end) / 2, ...lines.map(([read]) => read(it) ?? null)];
    const hasGap = intervals[i + 1] && unixSeconds(intervals[i + 1].start) > end + 1;

    return hasGap ? [point, [end, ...lines.map(() => null)]] : [point];
  });

  return [0, ...lines].map((_, column) => rows.map((row) => row[column]));
}

function trendOptions(lines, readOut, select) {
  const dayOrTime = (seconds) => {
    const [day, time] = date(1000 * seconds).split(" ");
    return time === "00:00:00" ? day.slice(5) : time.replace(/:00$/, "");
  };
  const line = ([, , colour]) => ({
    stroke: colourOf(colour),
    width: 1.5,
    points: { show: true, size: 3, width: 0, fill: colourOf(colour) },
  });
  const onSelect = (plot) => {
    const { left, width } = plot.select;

    plot.setSelect({ left: 0, width: 0 }, false);
    if (width > 3) select([left, left + width].map((x) => plot.posToVal(x, "x")));
  };

  return {
    height: TREND_HEIGHT,
    padding: [6, 16, 0, 0],
    scales: { y: { range: fromZero } },
    axes: [
      { ...axisStyle(), size: 24, gap: 7, space: 70, values: (_, ticks) => ticks.map(dayOrTime) },
      { ...axisStyle(), size: 56, space: 22 },
    ],
    series: [{}, ...lines.map(line)],
    cursor: { y: false, drag: { setScale: false }, bind: { dblclick: () => () => select(null) } },
    hooks: { setCursor: [readOut], setSelect: [onSelect] },
  };
}

// `select` gets the range that was dragged over, or null after a double click.
function newTrend([title, lines, isOfDevices], select, signal) {
  const [heading, when] = [h("span"), h("span.key")];
  const readouts = lines.map(() => h("b"));
  const key = ([, label, colour], i) => h("span.key", swatch(colour), t(label), readouts[i]);
  const canvas = h(".canvas", { role: "img", "aria-label": t(title) });
  const readOut = ({ cursor: { idx }, data: [times, ...values] }) => {
    fill(when, times[idx] != null && date(1000 * times[idx]).slice(5, -3));
    readouts.forEach((it, i) => fill(it, values[i][idx] != null && number(values[i][idx])));
  };
  const options = trendOptions(lines, readOut, select);
  const plot = mountPlot(canvas, options, trendData(lines, { intervals: [] }), signal);

  return {
    element: h("figure.plot", h("figcaption", heading, when, lines.map(key)), canvas),
    show(history) {
      fill(heading, t(title), simulatedBadge(isOfDevices && history.simulated));
      plot.batch(() => {
        plot.setData(trendData(lines, history), false);
        plot.setScale("x", { min: unixSeconds(history.from), max: unixSeconds(history.to) });
      });
    },
  };
}
