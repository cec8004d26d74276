foreach name : ['framing', 'status']
  test(
    name,
    executable('test-' + name, 'test-@0@.c'.format(name), dependencies: [api, transport]),
    suite: 'transport',
  )
endforeach
