compare = declare_dependency(
  link_with: static_library('compare',
    'caveats.c',
    'compare.c',
    'gate.c',
    'interval.c',
    'kernel_groups.c',
    'losses.c',
    'run.c',
    'student.c',
    dependencies: summary,
  ),
  dependencies: summary,
)
