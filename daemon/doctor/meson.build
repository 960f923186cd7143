doctor = declare_dependency(
  link_with: static_library('doctor',
    'agent_checks.c',
    'causes.c',
    'credentials.c',
    'doctor.c',
    'engine.c',
    'engine_checks.c',
    'exam.c',
    'node_checks.c',
    'remedies.c',
    c_args: [
      '-DDEFAULT_CONFIG_PATH="@0@"'.format(config_dir / 'npuprofd.conf'),
      '-DPRIVATE_LIBDIR="@0@"'.format(private_libdir),
    ],
    dependencies: [config, container],
  ),
  dependencies: [config, container],
)
