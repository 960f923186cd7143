# An operator's edits must survive the next install, so this goes in only where there is none.
meson.add_install_script('install-config', files('npuprofd.conf'), config_dir)
install_data('npuprofd.conf', install_dir: get_option('datadir') / 'doc' / 'npuprof')

install_data('completion/npuprof.bash',
  rename: 'npuprof',
  install_dir: get_option('datadir') / 'bash-completion' / 'completions',
)
install_data('completion/_npuprof', install_dir: get_option('datadir') / 'zsh' / 'site-functions')
subdir('man')

install_data('monitoring/alerts.yml', 'monitoring/dashboard.json',
  install_dir: get_option('datadir') / 'npuprof' / 'monitoring',
)
