# What scripts/bench runs.
subjects = { 'clock': [], 'npuprof': [agent_shared] }

lttng = dependency('lttng-ust', version: '>= 2.13', required: false)
if lttng.found()
  subjects += { 'lttng': [lttng] }
endif

foreach name, dependencies : subjects
  executable('costs-' + name, 'probes/costs.c', 'probes/subject_' + name + '.c',
    include_directories: [root_includes, include_directories('probes')],
    dependencies: [threads] + dependencies,
  )
endforeach

executable('feed-serving', 'probes/feed_serving.c', dependencies: agent_static)
executable('feed-spans', 'probes/feed_spans.c', dependencies: agent_shared)
executable('feed-stacks', 'probes/feed_stacks.c', dependencies: [agent_static, cc.find_library('m')])
executable('make-history', 'probes/make_history.c', dependencies: server)
executable('costs-mindie', 'mindie_costs.c', include_directories: root_includes,
  dependencies: cc.find_library('dl'))
shared_library('acl_rt', 'probes/instant_events.c', include_directories: root_includes,
  gnu_symbol_visibility: 'default')
