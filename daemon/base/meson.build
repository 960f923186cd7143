embed = find_program('embed.py')

base = declare_dependency(
  link_with: static_library('base',
    'error.c',
    'files.c',
    'jobs.c',
    'json.c',
    'log.c',
    'loop.c',
    'params.c',
    'proc.c',
    'program.c',
    'text.c',
    'vector.c',
    include_directories: daemon_includes,
    dependencies: [jansson, libm, libsystemd],
  ),
  include_directories: daemon_includes,
  dependencies: [jansson, libm, libsystemd, threads],
)
