foreach name : ['lock', 'scheduler']
  test(
    name,
    executable('test-' + name, 'test-@0@.c'.format(name), dependencies: engine),
    suite: ['engine', 'threads'],
  )
endforeach

# fake-machine.c takes the place of whole modules by defining their functions, and of these by name.
wrapped = []
foreach name : [
  'link_agent_revision',
  'link_attach',
  'link_await_agent',
  'link_ping',
  'link_power_off',
  'link_prepare',
  'program_find_own',
]
  wrapped += '-Wl,--wrap=' + name
endforeach

test(
  'jobs',
  executable('test-jobs', 'test-jobs.c', 'fake-machine.c', dependencies: engine, link_args: wrapped),
  suite: ['engine', 'threads'],
  timeout: 120,
)
