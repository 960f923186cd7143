check = dependency('check', required: false, disabler: true)

subdir('unit')
