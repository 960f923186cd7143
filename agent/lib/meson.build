agent_includes = [root_includes, include_directories('..')]

agent_archive = static_library('agent',
  'arena.c',
  'catalog.c',
  'device.c',
  'kernels.c',
  'link.c',
  'mspti.c',
  'pod.c',
  'producer.c',
  'requests.c',
  'spans.c',
  'spill.c',
  'steps.c',
  'window.c',
  c_args: cc.get_supported_arguments('-fno-plt', '-fno-semantic-interposition'),
  include_directories: agent_includes,
  dependencies: threads,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)

# Whatever holds the agent must never be unloaded: its thread and fork handlers stay behind.
agent_static = declare_dependency(
  link_with: agent_archive,
  link_args: '-Wl,-z,nodelete',
  include_directories: agent_includes,
  dependencies: threads,
)

if get_option('wheel')
  subdir_done()
endif

libnpuprof = shared_library('npuprof', old_glibc_shims,
  link_whole: agent_archive,
  link_args: old_glibc_args + [
    '-Wl,-z,nodelete',
    '-Wl,--version-script=' + meson.current_source_dir() / 'libnpuprof.map',
  ],
  link_depends: old_glibc_stubs + ['libnpuprof.map'],
  dependencies: threads,
  soversion: 1,
  install: true,
)
agent_shared = declare_dependency(link_with: libnpuprof, include_directories: agent_includes)

install_headers('../npuprof.h')
import('pkgconfig').generate(libnpuprof, description: 'Records LLM serving events for npuprofd')
