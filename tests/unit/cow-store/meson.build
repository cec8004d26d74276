store_fixture = declare_dependency(
  link_with: static_library(
    'store-fixture',
    'fixture.c',
    'served.c',
    dependencies: [cow_store, dependency('libnbd')],
  ),
  dependencies: [cow_store, lmdb, dependency('libnbd')],
)

foreach name : ['store', 'frame-cache', 'tree', 'disk', 'nbd']
  test(
    name,
    executable('test-' + name, 'test-@0@.c'.format(name), dependencies: store_fixture),
    depends: disk_server,
    env: {'DISK_SERVER': disk_server.full_path()},
    suite: 'cow-store',
    timeout: 300,
  )
endforeach

executable('measure', 'measure.c', dependencies: store_fixture)
