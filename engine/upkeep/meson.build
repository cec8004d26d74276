engine_sources += files(
  'holds.c',
  'prune.c',
  'retention.c',
  'schedule.c',
  'timers.c',
)
