images_fixture = declare_dependency(
  link_with: static_library('images-fixture', 'fixture.c', dependencies: images),
  dependencies: images,
)

# A build looks for tine-assemble beside the running program.
assemble_beside_tests = custom_target(
  input: tine_assemble,
  output: 'tine-assemble',
  command: ['cp', '@INPUT@', '@OUTPUT@'],
  build_by_default: true,
)

foreach name : ['archives', 'build', 'kernel', 'progress', 'sources', 'tool', 'workspace']
  test(
    name,
    executable('test-' + name, 'test-@0@.c'.format(name), dependencies: images_fixture),
    depends: assemble_beside_tests,
    suite: 'images',
  )
endforeach
