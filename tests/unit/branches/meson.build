foreach name : ['listing', 'outcome']
  test(
    name,
    executable('test-' + name, 'test-@0@.c'.format(name), dependencies: engine),
    suite: 'branches',
  )
endforeach
