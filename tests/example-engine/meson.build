executable('example-engine', 'load.c', 'main.c', 'ranks.c', 'scheduler.c',
  dependencies: [agent_shared, libm],
)
