engine_sources += files(
  'core.c',
  'draft.c',
  'entry-pin.c',
  'job.c',
  'lock.c',
  'pending-snapshot.c',
  'scratch.c',
  'warm-pools.c',
)
