engine_sources += files(
  'draft.c',
  'holds.c',
  'job-turn.c',
  'job.c',
  'lock.c',
  'pending-snapshot.c',
  'reservation.c',
)
