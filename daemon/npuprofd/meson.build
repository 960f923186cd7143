config = declare_dependency(
  link_with: static_library('config', 'config.c', dependencies: http),
  dependencies: http,
)

executable('npuprofd',
  'main.c',
  'settings.c',
  c_args: '-DDEFAULT_CONFIG_PATH="@0@"'.format(config_dir / 'npuprofd.conf'),
  dependencies: config,
  install: true,
)
