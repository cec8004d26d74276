foreach name : ['hostile', 'link']
  test(
    'link-' + name,
    executable('test-' + name, 'test-@0@.c'.format(name), dependencies: agent_fixture),
    suite: 'link',
    timeout: 300,
  )
endforeach

test(
  'link-namesakes',
  executable('test-namesakes', 'test-namesakes.c', dependencies: [api, audit, glib, snapshot, wire]),
  suite: 'link',
)
