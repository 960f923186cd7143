# Python loads this, so it cannot have a sanitizer.
standin_runtime = declare_dependency(
  include_directories: 'runtime',
  link_with: shared_library('acl_rt', 'runtime/runtime.c', 'runtime/timeline.c',
    dependencies: threads,
    override_options: ['b_sanitize=none'],
  ),
)

subdir('mspti')
