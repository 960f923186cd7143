# MindIE's callbacks and ours have many parameters that their bodies do not need.
mindie_args = ['-Wno-unused-parameter']

mindie_translator = declare_dependency(
  link_with: static_library('mindie-translator',
    'translate/ledger.c',
    'translate/lives.c',
    'translate/message.c',
    'translate/scan.c',
    'translate/spans.c',
    'translate/steps.c',
    'translate/tokens.c',
    'translate/translator.c',
    c_args: mindie_args,
    include_directories: root_includes,
    gnu_symbol_visibility: 'hidden',
    pic: true,
  ),
  include_directories: root_includes,
)

mindie_parts = declare_dependency(
  link_with: static_library('mindie-parts',
    'config.c',
    'files.c',
    'inbox.c',
    include_directories: root_includes,
    gnu_symbol_visibility: 'hidden',
    pic: true,
  ),
  dependencies: mindie_translator,
)

# It exports abi.h alone, so that another copy of the agent in the process is left to itself.
mindie_drop_in = shared_library('ms_service_profiler',
  'abi.c',
  'identity.c',
  'model.c',
  'process.c',
  'relay.c',
  'results.c',
  'switch.c',
  old_glibc_shims,
  c_args: mindie_args + cc.get_supported_arguments('-fno-plt', '-fno-semantic-interposition'),
  link_args: old_glibc_args + ['-Wl,--exclude-libs,ALL', '-Wl,-Bsymbolic', '-Wl,-z,now'],
  link_depends: old_glibc_stubs,
  dependencies: [agent_static, mindie_parts],
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: private_libdir / 'mindie',
)

install_data('link-drop-in', install_dir: private_libdir / 'mindie', install_mode: 'rwxr-xr-x')
