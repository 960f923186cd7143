# test_NAME.c, and what it links.
unit_suites = {
  'text': [base],
}

foreach name, dependencies : unit_suites
  test(name,
    executable('test_' + name, 'test_' + name + '.c', dependencies: [check] + dependencies),
    timeout: 600,
  )
endforeach
