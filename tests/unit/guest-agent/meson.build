# The agent's server, files and ports, on a thread of the test and behind a real link.
agent_fixture = declare_dependency(
  link_with: static_library(
    'agent-fixture',
    'fixture.c',
    agent_portable_sources,
    dependencies: link,
  ),
  dependencies: link,
)

foreach name : ['files', 'frame', 'log', 'ports', 'services', 'session', 'user', 'watch']
  test(
    'agent-' + name,
    executable('test-' + name, 'test-@0@.c'.format(name), dependencies: agent_fixture),
    suite: 'guest-agent',
    timeout: 300,
  )
endforeach
