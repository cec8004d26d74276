engine_sources += files(
  'build.c',
  'cache.c',
  'config.c',
  'context.c',
  'copy.c',
  'mirror-access.c',
  'run.c',
  'selection.c',
  'workshop.c',
)
