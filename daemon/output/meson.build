# uPlot comes from a package: scripts/fetch-uplot puts it in the build folder.
fs = import('fs')
uplot = ''
foreach folder : [meson.project_build_root() / 'uplot', '/usr/share/nodejs/uplot/dist',
                  '/usr/lib/node_modules/uplot/dist', '/usr/local/lib/node_modules/uplot/dist']
  if uplot == '' and fs.is_file(folder / 'uPlot.iife.min.js')
    uplot = folder
  endif
endforeach

page_sources = []
if uplot == ''
  warning('uPlot is missing, so there will be no web page and no report.html; run ' +
    'scripts/fetch-uplot @0@, then meson setup --reconfigure'.format(meson.project_build_root()))
else
  page_sources = [custom_target('page_catalogue', input: '../base/language/zh_CN.po',
    output: 'catalogue.js',
    command: [find_program('../base/language/catalogue.py'), '@INPUT@', '@OUTPUT@'])]
  page_sources += files(
    'web/page/style.css',
    'web/page/words.js',
    'web/page/language.js',
    'web/page/dom.js',
    'web/page/address.js',
    'web/page/source.js',

    'web/page/session/style.css',
    'web/page/session/words.js',
    'web/page/session/daemon_source.js',
    'web/page/session/report_source.js',
    'web/page/session/controls.js',
    'web/page/session/clock.js',
    'web/page/session/verdict.js',
    'web/page/session/overview.js',
    'web/page/session/downloads.js',
    'web/page/session/plots.js',
    'web/page/session/lanes.js',
    'web/page/session/waterfall.js',
    'web/page/session/flame.js',
    'web/page/session/explorer.js',
    'web/page/session/panel.js',
    'web/page/session/requests.js',
    'web/page/session/operators.js',
    'web/page/session/curves.js',
    'web/page/session/plan.js',
    'web/page/session/session.js',

    'web/page/home/style.css',
    'web/page/home/words.js',
    'web/page/home/panel.js',
    'web/page/home/capture.js',
    'web/page/home/recorder.js',
    'web/page/home/annotate.js',
    'web/page/home/sessions.js',
    'web/page/home/trend.js',
    'web/page/home/history.js',
    'web/page/home/live.js',
    'web/page/home/home.js',
    'web/page/home/compare.js',

    'web/page/heartbeat.js',
    'web/page/main.js',
  )
endif

output_needs = [analysis]
output = declare_dependency(
  link_with: static_library('output',
    'archive.c',
    'csv.c',
    'flat_json.c',
    'folded.c',
    'lanes.c',
    'operator_tables.c',
    'otlp.c',
    'pages.c',
    'parquet.c',
    'pprof.c',
    'product.c',
    'stream.c',
    'summary_tables.c',
    'tables.c',
    'thrift.c',
    'trace.c',
    'trace_batches.c',
    'trace_operators.c',
    'trace_overlap.c',
    'trace_requests.c',
    'trace_samples.c',
    'trace_spans.c',
    'trace_steps.c',
    'trace_stacks.c',
    'tracer.c',
    'web/chart.c',
    'web/chart_lanes.c',
    'web/chart_overview.c',
    'web/chart_rows.c',
    'web/chart_scan.c',
    'web/chart_series.c',
    'web/flame.c',
    'web/grid.c',
    'web/report.c',
    custom_target('page', input: page_sources, output: 'page.c',
      command: [find_program('web/bundle.py'), '@OUTPUT@', uplot, page_sources]),
    dependencies: output_needs,
  ),
  dependencies: output_needs,
)
