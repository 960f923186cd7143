# Programs for tests/e2e/*/test_fault_*.py, which find them in the folder that holds the prefix.
executable('generator', 'generator.c', 'mischief.c', dependencies: [agent_shared, threads])
executable('protocol-1-agent', 'protocol_1_agent.c')
shared_module('faulty-disk', 'faulty_disk.c',
  name_prefix: '',
  dependencies: cc.find_library('dl', required: false),
  override_options: ['b_sanitize=none'],
)
