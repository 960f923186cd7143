check = dependency('check', required: false, disabler: true)

subdir('unit')
subdir('example-engine')
subdir('fuzz')
subdir('bench')
subdir('week')
subdir('faults')
subdir('rigs/torch-npu-standin')
