summary = declare_dependency(
  link_with: static_library(
    'summary', 'burst.c', 'histograms.c', 'summary.c', dependencies: diagnosis,
  ),
  dependencies: diagnosis,
)
