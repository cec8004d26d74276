engine_sources += files(
  'collector.c',
  'health-check.c',
  'memory-move.c',
  'recovery.c',
  'repair.c',
  'timer-kinds.c',
  'timers.c',
)
