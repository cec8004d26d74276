audit_fixture = declare_dependency(
  link_with: static_library('audit-fixture', 'fixture.c', dependencies: audit),
  dependencies: audit,
)

foreach name : ['bounds', 'record']
  test(
    'audit-' + name,
    executable('test-' + name, 'test-@0@.c'.format(name), dependencies: audit_fixture),
    suite: 'audit',
    timeout: 300,
  )
endforeach
