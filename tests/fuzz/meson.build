# fuzz_NAME.c, and what it links. scripts/fuzz says where its seeds go.
fuzz_targets = {
  'arena': [analysis, collect, declare_dependency(link_args:
    '-Wl,--wrap=writer_new,--wrap=writer_finish,--wrap=writer_free,--wrap=writer_retreat')],
  'config': [base, declare_dependency(link_args: '-Wl,--wrap=getaddrinfo')],
  'history': [server],
  'messages': [server],
  'mindie_config': [base, mindie_parts],
  'mindie_messages': [base, mindie_translator],
  'model_facts': [analysis],
  'operators': [output, importers],
  'params': [server],
  'session': [output],
}

# An ordinary build only compiles them, which keeps them in step with the code.
foreach name, dependencies : fuzz_targets
  build_target('fuzz_' + name, 'fuzz_' + name + '.c',
    target_type: get_option('fuzz') ? 'executable' : 'static_library',
    c_args: '-DSOURCE_DIR="@0@"'.format(meson.project_source_root()),
    link_args: get_option('fuzz') ? '-fsanitize=fuzzer' : [],
    dependencies: dependencies,
  )
endforeach
