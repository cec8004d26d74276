logbook = custom_target(input: 'logbook.proto', kwargs: compile_proto)

audit = declare_dependency(
  link_with: static_library(
    'audit',
    logbook,
    'audit.c',
    'denials.c',
    'event.c',
    'follower.c',
    'logbook.c',
    'reader.c',
    'throttle.c',
    'trail-file.c',
    dependencies: [link, dependency('zlib')],
  ),
  sources: logbook[1],
  dependencies: link,
)
