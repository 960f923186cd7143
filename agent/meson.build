subdir('glibc')
subdir('lib')
subdir('python')
if not get_option('wheel')
  subdir('mindie')
endif
