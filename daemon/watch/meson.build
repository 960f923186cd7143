watch = declare_dependency(
  link_with: static_library('watch',
    'flights.c',
    'models.c',
    'spread.c',
    'step_model.c',
    'traffic.c',
    'watch.c',
    dependencies: [record, sampling],
  ),
  dependencies: [record, sampling],
)
