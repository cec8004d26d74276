logbook = custom_target(input: 'logbook.proto', kwargs: compile_proto)

audit = declare_dependency(
  link_with: static_library(
    'audit',
    logbook,
    'audit.c',
    'commands.c',
    'denials.c',
    'event.c',
    'file-access.c',
    'follow.c',
    'history.c',
    'logbook.c',
    'notes.c',
    'pcap.c',
    'storage.c',
    'throttle.c',
    'watch.c',
    dependencies: [link, dependency('zlib')],
  ),
  sources: logbook[1],
  dependencies: link,
)
