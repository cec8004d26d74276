secrets_fixture = declare_dependency(
  link_whole: static_library('secrets-fixture', 'fixture.c', dependencies: secrets),
  dependencies: secrets,
)

foreach name : ['echoes', 'interceptor', 'protocols', 'vault']
  test(
    'secrets-' + name,
    executable('test-' + name, 'test-@0@.c'.format(name), dependencies: secrets_fixture),
    suite: 'engine',
    timeout: 300,
  )
endforeach
