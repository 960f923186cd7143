service = declare_dependency(
  link_with: static_library('service',
    'call.c',
    'deliveries.c',
    'engine_calls.c',
    'engine_tables.c',
    'harvest.c',
    'service.c',
    'triggers.c',
    'windows.c',
    dependencies: [analysis, capture, export, operators],
  ),
  dependencies: [analysis, capture, export, operators],
)
