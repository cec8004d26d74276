engine_sources += files(
  'check.c',
  'collect.c',
  'holds.c',
  'janitor.c',
  'prune.c',
  'quarantine.c',
  'retention.c',
  'usage.c',
)
