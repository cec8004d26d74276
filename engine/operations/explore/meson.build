engine_sources += files(
  'bisect.c',
  'branch.c',
  'explore.c',
  'outcome.c',
  'race.c',
)
