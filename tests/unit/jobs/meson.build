# The functions that sanitizer.c and fake-machine.c stand in front of. The second also takes the place
# of whole modules, by defining their functions.
glib_wrapped = '-Wl,--wrap=' + ',--wrap='.join(
  'g_atomic_rc_box_release_full',
  'g_thread_pool_free',
  'g_thread_pool_new',
  'g_thread_pool_push',
)
agent_wrapped = '-Wl,--wrap=' + ',--wrap='.join(
  'link_agent_revision',
  'link_attach',
  'link_await_agent',
  'link_ping',
  'link_power_off',
  'link_prepare',
  'program_find_own',
)

foreach name : ['lock', 'scheduler', 'jobs']
  has_machines = name == 'jobs'
  test(
    name,
    executable(
      'test-' + name,
      ['test-@0@.c'.format(name), 'sanitizer.c'] + (has_machines ? ['fake-machine.c'] : []),
      dependencies: engine,
      link_args: [glib_wrapped] + (has_machines ? [agent_wrapped] : []),
    ),
    suite: ['engine', 'threads'],
    timeout: 120,
  )
endforeach
