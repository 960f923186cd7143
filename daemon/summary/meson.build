summary = declare_dependency(
  link_with: static_library('summary', 'histograms.c', 'summary.c', dependencies: diagnosis),
  dependencies: diagnosis,
)
