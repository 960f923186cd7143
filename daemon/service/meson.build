service = declare_dependency(
  link_with: static_library('service',
    'call.c',
    'engine_calls.c',
    'engine_tables.c',
    'service.c',
    'triggers.c',
    'windows.c',
    dependencies: [analysis, capture, export],
  ),
  dependencies: [analysis, capture, export],
)
