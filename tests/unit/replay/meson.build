test(
  'replay-formats',
  executable('test-replay-formats', 'test-formats.c', dependencies: engine),
  suite: 'engine',
)
