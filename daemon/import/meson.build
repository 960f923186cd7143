importers = declare_dependency(
  link_with: static_library('import',
    'import.c',
    dependencies: record,
  ),
  dependencies: record,
)
