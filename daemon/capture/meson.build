# Apart, because the command takes the same parameters.
window = declare_dependency(
  link_with: static_library('window', 'window.c', dependencies: base),
  dependencies: base,
)
