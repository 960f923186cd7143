check = dependency('check', required: false, disabler: true)

subdir('unit')
subdir('example-engine')
subdir('fuzz')
subdir('bench')
subdir('faults')
subdir('rigs/torch-npu-standin')
