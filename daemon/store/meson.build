store = declare_dependency(
  link_with: static_library('store',
    'bulk.c',
    'fleet.c',
    'session.c',
    'shelf.c',
    'views.c',
    'writer.c',
    custom_target('schema', input: 'schema.sql', output: 'schema.c',
      command: [embed, 'session_schema', '@INPUT@', '@OUTPUT@']),
    dependencies: [base, sqlite],
  ),
  dependencies: [base, sqlite],
)
