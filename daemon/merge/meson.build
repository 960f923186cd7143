merge = declare_dependency(
  link_with: static_library('merge',
    'alignment.c',
    'copy.c',
    'fragments.c',
    'instances.c',
    'legs.c',
    'merge.c',
    dependencies: [analysis],
  ),
  dependencies: [analysis],
)
