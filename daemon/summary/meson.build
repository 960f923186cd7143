summary = declare_dependency(
  link_with: static_library('summary', 'summary.c', dependencies: diagnosis),
  dependencies: diagnosis,
)
