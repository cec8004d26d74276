foreach name : ['catalog', 'memory']
  test(
    name,
    executable('test-' + name, 'test-@0@.c'.format(name), dependencies: [snapshot, store_fixture]),
    depends: mapper,
    env: {'MAPPER': mapper.full_path()},
    suite: 'snapshot',
  )
endforeach
