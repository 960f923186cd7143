// Two sessions side by side, as `npuprof compare` has them.

function differenceTable(rows) {
  const signed = (value) => (value > -0.05 ? "+" : "-") + Math.abs(value).toFixed(1);
  const tones = { better: "good", worse: "critical" };

  return table(
    [
      [t("Metric"), (row) => row.metric],
      figure("A", (row) => number(row.a)),
      figure("B", (row) => number(row.b)),
      figure(t("Change"), (row) => (row.change_pct == null ? null : `${signed(row.change_pct)} %`)),
      figure(t("95 % interval"), ({ low_pct, high_pct }) =>
        low_pct == null || high_pct == null ? null : `${signed(low_pct)} … ${signed(high_pct)} %`,
      ),
      [t("B is"), ({ verdict }) => (verdict ? badge(t(verdict), tones[verdict]) : "")],
    ],
    rows,
  );
}

async function compareView(main, baseline, other) {
  const comparison = await api(sessionPath(other, "compare"), { baseline });
  const { metrics, operators, changes, warnings } = comparison;
  const side = (letter, [session]) =>
    tile(letter, h("a", { href: addressOf("session", session.id) }, session.name || session.id), [
      date(session.started_at),
      stateBadge(session.state),
    ]);
  const changeColumns = [
    ["", (row) => row.what],
    ["A", (row) => row.a],
    ["B", (row) => row.b],
  ];

  fill(
    main,
    h(
      ".toolbar",
      h("h1", t("Comparison")),
      h("a", { href: addressOf("compare", other, baseline) }, t("Swap")),
    ),
    h("p", comparison.conclusion),
    h(".tiles", side("A", comparison.a), side("B", comparison.b)),
    warnings.length > 0 && card("warnings", t("Warnings"), warningList(warnings)),
    changes.length > 0 && card("changes", t("What changed"), table(changeColumns, changes)),
    card("metrics", t("B against A"), differenceTable(metrics)),
    operators.length > 0 && card("operators", t("Operators"), differenceTable(operators)),
  );
}
