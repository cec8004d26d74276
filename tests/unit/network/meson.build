network_fixture = declare_dependency(
  link_with: static_library('network-fixture', 'fixture.c', dependencies: network),
  dependencies: network,
)

foreach name : ['formats', 'gateway', 'interception', 'policy', 'upstream']
  test(
    'network-' + name,
    executable('test-' + name, 'test-@0@.c'.format(name), dependencies: network_fixture),
    suite: 'engine',
    timeout: 300,
  )
endforeach

test(
  'network-revocations',
  executable('test-revocations', 'test-revocations.c', dependencies: [network, store_fixture]),
  suite: 'engine',
)
