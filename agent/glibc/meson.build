# The agent is built on a host, and loaded in containers whose glibc may be as old as 2.28.
#
# glibc 2.34 moved libpthread and libdl into libc, and gave their functions new versions. Stubs with
# the old names and versions come first at link time, so the agent asks for what both kinds of glibc
# have. (.symver cannot do that: it leaves libc named as the file, which loaders before 2.30 hold
# to.) What has no old version at all is in shims.c. tests/e2e/agent/test_glibc.py finds what is missed.
moved_to_libc = {
  'libdl.so.2': ['dlerror', 'dlopen', 'dlsym'],
  'libpthread.so.0': [
    'pthread_create',
    'pthread_detach',
    'pthread_getcpuclockid',
    'pthread_getspecific',
    'pthread_join',
    'pthread_key_create',
    'pthread_once',
    'pthread_setname_np',
    'pthread_setspecific',
    'pthread_sigmask',
  ],
}

old_glibc_shims = []
old_glibc_stubs = []
old_glibc_args = []
if (host_machine.cpu_family() not in ['aarch64', 'x86_64'] or
    cc.get_define('__GLIBC__', prefix: '#include <limits.h>') == '')
  subdir_done()
endif

old_glibc_shims = files('shims.c')
versions = meson.current_source_dir() / host_machine.cpu_family() + '.map'
foreach soname, functions : moved_to_libc
  link_args = ['-Wl,-soname,' + soname, '-Wl,--version-script=' + versions]
  foreach function : functions
    link_args += '-Wl,--defsym=@0@=stub'.format(function)
  endforeach

  # No file has the real library's name, so none can be loaded in its place.
  stub = shared_module(soname.split('.')[0] + '-stub', 'stub.c',
    name_prefix: '',
    link_args: link_args,
    link_depends: versions,
  )
  old_glibc_stubs += stub
  old_glibc_args += stub.full_path()
endforeach
