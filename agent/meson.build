subdir('lib')
subdir('python')
