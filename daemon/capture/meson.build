# Apart, because the command takes the same parameters.
window = declare_dependency(
  link_with: static_library('window', 'window.c', dependencies: base),
  dependencies: base,
)

# Apart, because the doctor asks it about engines that have no agent.
container = declare_dependency(
  link_with: static_library('container', 'container.c', dependencies: base),
  dependencies: base,
)

capture = declare_dependency(
  link_with: static_library('capture',
    'capture.c',
    'catalog.c',
    'census.c',
    'copies.c',
    'host_facts.c',
    'host_tids.c',
    'listener.c',
    'member.c',
    'members.c',
    'node.c',
    'notes.c',
    'orders.c',
    'peer.c',
    'posting.c',
    'recorder.c',
    'scope.c',
    'scribe.c',
    'tap.c',
    'tape.c',
    'transcript.c',
    dependencies: [record, sampling, watch],
  ),
  dependencies: [container, record, sampling, watch, window],
)
