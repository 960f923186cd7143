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
  page_sources = files(
    'page/style.css',
    'page/words.js',
    'page/dom.js',
    'page/address.js',
    'page/source.js',
    'page/overview.js',
    'page/plots.js',
    'page/waterfall.js',
    'page/explorer.js',
    'page/operators.js',
    'page/downloads.js',
    'page/session.js',
    'page/compare.js',
    'page/live.js',
    'page/main.js',
  )
endif

web = declare_dependency(
  link_with: static_library('web',
    'chart.c',
    'chart_rows.c',
    'chart_series.c',
    'report.c',
    custom_target('page', input: page_sources, output: 'page.c',
      command: [find_program('bundle.py'), '@OUTPUT@', uplot, page_sources]),
    dependencies: summary,
  ),
  dependencies: summary,
)
