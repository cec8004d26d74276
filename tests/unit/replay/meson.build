foreach name : ['debugger', 'formats']
  test(
    'replay-' + name,
    executable('test-replay-' + name, 'test-@0@.c'.format(name), dependencies: engine),
    suite: 'engine',
  )
endforeach
