executable('example-engine', 'device.c', 'faults.c', 'load.c', 'main.c', 'ranks.c',
  'scheduler.c',
  dependencies: [agent_shared, libm],
)
