awk = find_program('awk')

# A cross build that cannot run the command leaves the verbs to `npuprof --help`.
verbs = custom_target('verbs.roff',
  output: 'verbs.roff',
  command: meson.can_run_host_binaries() ? [npuprof_command, '__manual'] : [awk, 'BEGIN {}'],
  capture: true,
)
settings = custom_target('settings.roff',
  input: ['settings.awk', '../npuprofd.conf'],
  output: 'settings.roff',
  command: [awk, '-f', '@INPUT@'],
  capture: true,
)

foreach page : [['npuprof', '1', verbs], ['npuprofd', '8', settings]]
  name = page[0] + '.' + page[1]
  custom_target(name,
    input: [page[2], name + '.in'],
    output: name,
    command: [awk, '-v', 'version=' + meson.project_version(), '-v', 'config_dir=' + config_dir,
              '-f', files('page.awk'), '@INPUT@'],
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man' + page[1],
  )
endforeach
