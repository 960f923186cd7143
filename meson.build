project('npuprof', 'c',
  version: '0.3.0',
  meson_version: '>= 0.59',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized', 'b_pie=true'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DNPUPROF_VERSION="@0@"'.format(meson.project_version()),
  '-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wvla',
  '-Wno-missing-field-initializers',
  '-fstack-protector-strong',
  language: 'c',
)

root_includes = include_directories('.')
threads = dependency('threads')
private_libdir = 'lib/npuprof' # not libdir: what containers mount has one path on every host
config_dir = get_option('prefix') / get_option('sysconfdir') / 'npuprof'

subdir('agent')
if not get_option('wheel')
  subdir('daemon')
  subdir('etc')
  subdir('systemd')
  if get_option('tests')
    subdir('tests')
  endif
endif
