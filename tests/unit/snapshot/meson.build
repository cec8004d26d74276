foreach name : ['catalog', 'memory']
  test(
    name,
    executable('test-' + name, 'test-@0@.c'.format(name), dependencies: [snapshot, store_fixture]),
    suite: 'snapshot',
  )
endforeach
