engine_sources += files(
  'bridge.c',
  'clocks.c',
  'debugger.c',
  'flow.c',
  'log.c',
  'origin.c',
  'outcome.c',
  'playback.c',
  'record.c',
  'replay.c',
  'rig.c',
  'transcript.c',
)
