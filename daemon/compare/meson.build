compare = declare_dependency(
  link_with: static_library('compare',
    'caveats.c',
    'compare.c',
    'interval.c',
    'kernel_groups.c',
    'run.c',
    dependencies: summary,
  ),
  dependencies: summary,
)
