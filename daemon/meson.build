jansson = dependency('jansson', version: '>= 2.13')
libm = cc.find_library('m')
libmicrohttpd = dependency('libmicrohttpd', version: '>= 0.9.75')
libsystemd = dependency('libsystemd', version: '>= 249')
sqlite = dependency('sqlite3', version: '>= 3.37')
zlib = dependency('zlib')

daemon_includes = [root_includes, include_directories('.')]

# Each layer may use only those above it.
subdir('base')
subdir('sampling')
subdir('store')
subdir('analysis')
subdir('export')
subdir('record')
subdir('capture')
subdir('import')
subdir('reconcile')
subdir('cli')
subdir('service')
subdir('http')
subdir('npuprofd')
