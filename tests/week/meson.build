# A whole week takes 20 s, so the suite runs half a day with each kind of incident.
test('half_day', executable('week', 'service.c', 'week.c', dependencies: collect),
  args: ['1', '12', '12'],
  timeout: 600,
)
