# In a folder of its own, since a process that finds it must have been given it.
shared_library('mspti', 'mspti.c',
  dependencies: [standin_runtime, threads],
  override_options: ['b_sanitize=none'],
)
executable('kernel-engine', 'engine.c', dependencies: [standin_runtime, agent_shared])
