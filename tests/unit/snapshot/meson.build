foreach name : ['catalog', 'memory']
  test(
    name,
    executable('test-' + name, 'test-@0@.c'.format(name), dependencies: [snapshot, store_fixture]),
    depends: mapper,
    env: {'MAPPER': mapper.full_path()},
    suite: 'snapshot',
  )
endforeach

home_fixture = declare_dependency(
  link_with: static_library('home-fixture', 'home.c', dependencies: [snapshot, store_fixture]),
  dependencies: [snapshot, store_fixture],
)

foreach name : ['inventory', 'model', 'format-1']
  test(
    name,
    executable('test-' + name, 'test-@0@.c'.format(name), dependencies: home_fixture),
    depends: disk_server,
    env: {
      'DISK_SERVER': disk_server.full_path(),
      'FORMAT_1': meson.current_source_dir() / 'format-1.tar.gz',
    },
    suite: 'snapshot',
    timeout: 300,
  )
endforeach
