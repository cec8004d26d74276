engine_sources += files(
  'collector.c',
  'health-check.c',
  'pool-refill.c',
  'recovery.c',
  'scheduler.c',
  'timers.c',
  'vm-events.c',
)
