if get_option('wheel')
  python = import('python').find_installation()
  python_headers = python.dependency()
  python_dir = python.get_install_dir(pure: false)
else
  python_headers = dependency('python3', version: '>= 3.9', required: get_option('python'))
  python_dir = private_libdir / 'python'
endif
if not python_headers.found()
  subdir_done()
endif

# The agent is linked in, so that the package's folder is all that a container needs.
shared_module('_agent',
  files(
    'native/convert.c',
    'native/device.c',
    'native/field.c',
    'native/hooks.c',
    'native/module.c',
    'native/request_table.c',
    'native/requests.c',
    'native/scheduler.c',
    'native/sglang_batch.c',
    'native/sglang_mode.c',
    'native/sglang_rank.c',
    'native/sglang_requests.c',
    'native/sglang_result.c',
    'native/spans.c',
    'native/stacks.c',
    'native/stacks/copier.c',
    'native/stacks/cpython.c',
    'native/stacks/reader.c',
    'native/stacks/sampler.c',
    'native/stacks/thread_state.c',
    'native/stacks/threads.c',
    'native/stacks/walk.c',
    'native/steps.c',
    'native/vllm.c',
    'native/vllm_worker.c',
  ),
  old_glibc_shims,
  name_prefix: '',
  name_suffix: 'abi3.so',
  dependencies: [python_headers.partial_dependency(compile_args: true).as_system(), agent_static],
  c_args: '-fno-plt',
  link_args: old_glibc_args + ['-Wl,--exclude-libs,ALL'],
  link_depends: old_glibc_stubs,
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: python_dir / 'npuprof',
)

install_subdir('npuprof',
  install_dir: python_dir,
  exclude_directories: [
    '__pycache__',
    'engines/__pycache__',
    'engines/sglang/__pycache__',
    'engines/vllm/__pycache__',
    'startup/__pycache__',
  ],
)

# With this beside it, the folder on PYTHONPATH turns the plug-ins on. A wheel has its own.
if not get_option('wheel')
  dist_info = python_dir / 'npuprof-@0@.dist-info'.format(meson.project_version())
  configure_file(
    input: 'METADATA.in',
    output: 'METADATA',
    configuration: {'VERSION': meson.project_version()},
    install_dir: dist_info,
  )
  entry_points = []
  foreach table : import('fs').read(meson.project_source_root() / 'pyproject.toml').split('\n[')
    if table.startswith('project.entry-points.')
      quoted = table.split('"')
      entry_points += '[@0@]\nnpuprof = @1@'.format(quoted[1], quoted[3])
    endif
  endforeach
  configure_file(
    input: 'entry_points.txt.in',
    output: 'entry_points.txt',
    configuration: {'ENTRY_POINTS': '\n\n'.join(entry_points)},
    install_dir: dist_info,
  )
  meson.add_install_script('remove-other-metadata', get_option('prefix') / dist_info)
  install_data('npuprof/startup/sitecustomize.py', install_dir: python_dir)
endif
