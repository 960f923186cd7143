# Below the prefix, where systemd looks when that is /usr or /usr/local.
configure_file(
  input: 'npuprofd.service.in',
  output: 'npuprofd.service',
  configuration: {'bindir': get_option('prefix') / get_option('bindir')},
  install_dir: 'lib/systemd/system',
)
install_data('npuprof.conf', install_dir: 'lib/sysusers.d')
