# The child and the simulator link libc alone.
sampler_child = executable('npuprof-sampler',
  'child/chip.c',
  'child/claim.c',
  'child/library.c',
  'child/main.c',
  'metrics.c',
  include_directories: daemon_includes,
  dependencies: cc.find_library('dl', required: false),
  install: true,
  install_dir: private_libdir,
)

dcmi_sim_sources = files('sim/exports.c', 'sim/models.c', 'sim/script.c', 'sim/sensors.c')
dcmi_sim = shared_module('dcmi-sim', dcmi_sim_sources,
  include_directories: daemon_includes,
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: private_libdir,
)

sampling = declare_dependency(
  link_with: static_library('sampling',
    'cgroup.c',
    'driver.c',
    'host.c',
    'inventory.c',
    'machine.c',
    'metrics.c',
    'npu.c',
    'process.c',
    'reader.c',
    'round.c',
    'sampler.c',
    c_args: '-DPRIVATE_LIBDIR="@0@"'.format(private_libdir),
    dependencies: [base, libsystemd],
  ),
  dependencies: [base, libsystemd],
)
