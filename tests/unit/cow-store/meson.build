store_fixture = declare_dependency(
  link_with: static_library(
    'store-fixture',
    'fixture.c',
    'server.c',
    'space.c',
    dependencies: [cow_store, dependency('libnbd')],
  ),
  dependencies: [cow_store, lmdb, unix_socket, dependency('libnbd')],
)

foreach name : [
  'store',
  'meta-pages',
  'frame-cache',
  'tree',
  'disk',
  'nbd',
  'collect',
  'check',
  'space',
]
  test(
    name,
    executable('test-' + name, 'test-@0@.c'.format(name), dependencies: store_fixture),
    depends: disk_server,
    env: {'DISK_SERVER': disk_server.full_path()},
    suite: 'cow-store',
    timeout: 300,
  )
endforeach

test(
  'threads',
  executable('test-threads', 'test-threads.c', dependencies: store_fixture),
  suite: ['cow-store', 'threads'],
  timeout: 300,
)

executable('measure', 'measure.c', dependencies: store_fixture)
