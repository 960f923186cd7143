monitor = declare_dependency(
  link_with: static_library('monitor',
    'devices.c',
    'exposition.c',
    'monitor.c',
    'serving.c',
    dependencies: service,
  ),
  dependencies: service,
)
