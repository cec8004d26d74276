test(
  'bundle',
  executable('test-bundle', 'test-bundle.c', dependencies: [snapshot, store_fixture]),
  env: {'G_TEST_SRCDIR': meson.current_source_dir()},
  suite: 'snapshot',
)
