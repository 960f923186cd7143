importers = declare_dependency(
  link_with: static_library('import',
    'import.c',
    'operator_profiler.c',
    'service_profiler.c',
    'service_profiler_file.c',
    'service_profiler_marks.c',
    'service_profiler_sink.c',
    dependencies: [mindie_translator, operators, record],
  ),
  dependencies: [operators, record],
)
