test(
  'forward',
  executable('test-forward', 'test-forward.c', 'echo-guest.c', dependencies: forward),
  suite: 'engine',
)
