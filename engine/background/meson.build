engine_sources += files(
  'collector.c',
  'health-check.c',
  'recovery.c',
  'scheduler.c',
  'timers.c',
  'vm-events.c',
)
