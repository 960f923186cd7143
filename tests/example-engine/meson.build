executable('example-engine', 'faults.c', 'load.c', 'main.c', 'ranks.c', 'scheduler.c',
  dependencies: [agent_shared, libm],
)
