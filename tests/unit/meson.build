# test_NAME.c, and what it links.
unit_suites = {
  'access': [server],
  'alignment': [importers],
  'catalogue': [base],
  'container': [base],
  'device_clock': [base],
  'history': [server],
  'lanes': [output],
  'link_meter': [collect],
  'mindie_inbox': [mindie_parts, threads],
  'mindie_translator': [base, mindie_translator],
  'moment': [base],
  'products': [output],
  'spool': [base],
  'statistics': [analysis],
  'stream': [output],
  'gate': [analysis],
  'openapi': [server],
  'operators': [importers],
  'params': [base],
  'redact': [base],
  'step_model': [collect],
  'text': [base],
  'ticks': [session],
  'traffic': [collect],
  'triggers': [collect],
}

foreach name, dependencies : unit_suites
  test(name,
    executable('test_' + name, 'test_' + name + '.c', dependencies: [check] + dependencies),
    timeout: 600,
  )
endforeach

# These run the sampler's child process, which loads the simulator.
dcmi_old = shared_module('dcmi-old', dcmi_sim_sources,
  include_directories: daemon_includes,
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'test_dcmi_old.map',
  link_depends: 'test_dcmi_old.map',
)
foreach name : ['dcmi', 'sampler', 'sampling_host']
  test(name,
    executable('test_' + name, 'test_' + name + '.c',
      c_args: [
        '-DOLD_DRIVER="@0@"'.format(dcmi_old.full_path()),
        '-DSAMPLING_DIR="@0@"'.format(meson.project_build_root() / 'daemon' / 'collect'),
        '-DSOURCE_DIR="@0@"'.format(meson.project_source_root()),
      ],
      dependencies: [check, collect],
    ),
    depends: [dcmi_old, dcmi_sim, sampler_child],
    timeout: 600,
  )
endforeach

# scripts/test-aarch64 --ring builds this one by hand.
test('ring', executable('test_ring', 'test_ring.c', dependencies: [agent_static, collect]), timeout: 600)
