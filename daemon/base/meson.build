embed = find_program('embed.py')

base = declare_dependency(
  link_with: static_library('base',
    'error.c',
    'json.c',
    'log.c',
    'params.c',
    'text.c',
    'vector.c',
    include_directories: daemon_includes,
    dependencies: [jansson, libm],
  ),
  include_directories: daemon_includes,
  dependencies: [jansson, libm, threads],
)
