foreach name : ['compatibility', 'console', 'domain-xml', 'host-memory', 'process', 'qmp', 'settings']
  test(
    name,
    executable('test-' + name, 'test-@0@.c'.format(name), dependencies: engine),
    env: {'G_TEST_SRCDIR': meson.current_source_dir()},
    suite: 'engine',
  )
endforeach
