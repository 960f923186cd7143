watch = declare_dependency(
  link_with: static_library('watch',
    'flights.c',
    'step_model.c',
    'watch.c',
    dependencies: [record, sampling],
  ),
  dependencies: [record, sampling],
)
