service = declare_dependency(
  link_with: static_library('service',
    'call.c',
    'engine_calls.c',
    'service.c',
    'windows.c',
    dependencies: [analysis, capture],
  ),
  dependencies: [analysis, capture],
)
