export = declare_dependency(
  link_with: static_library('export',
    'product.c',
    dependencies: [analysis, zlib],
  ),
  dependencies: [analysis, zlib],
)
