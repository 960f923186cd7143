jansson = dependency('jansson', version: '>= 2.13')
libcsv = cc.find_library('csv', has_headers: 'csv.h')
libcurl = dependency('libcurl', version: '>= 7.62')
libm = cc.find_library('m')
libmicrohttpd = dependency('libmicrohttpd', version: '>= 0.9.75')
libsystemd = dependency('libsystemd', version: '>= 249')
sqlite = dependency('sqlite3', version: '>= 3.37')
utf8proc = cc.find_library('utf8proc', has_headers: 'utf8proc.h')
yajl = dependency('yajl', version: '>= 2.1')
zlib = dependency('zlib')

daemon_includes = [root_includes, include_directories('.')]
config_path_flag = '-DDEFAULT_CONFIG_PATH="@0@"'.format(config_dir / 'npuprofd.conf')
private_libdir_flag = '-DPRIVATE_LIBDIR="@0@"'.format(private_libdir)

# In the order in which the data flows: see docs/architecture.md.
subdir('base')
subdir('session')
subdir('collect')
subdir('import')
subdir('analysis')
subdir('output')
subdir('server')
subdir('cli')
