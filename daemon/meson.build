jansson = dependency('jansson', version: '>= 2.13')
libm = cc.find_library('m')
libsystemd = dependency('libsystemd', version: '>= 249')
sqlite = dependency('sqlite3', version: '>= 3.37')

daemon_includes = [root_includes, include_directories('.')]

# Each layer may use only those above it.
subdir('base')
subdir('store')
subdir('capture')
