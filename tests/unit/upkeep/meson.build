test(
  'retention',
  executable('test-retention', 'test-retention.c', dependencies: [engine, store_fixture]),
  suite: 'upkeep',
)
