journal = custom_target(input: 'journal.proto', kwargs: compile_proto)

audit = declare_dependency(
  link_with: static_library(
    'audit',
    journal,
    'audit.c',
    'commands.c',
    'denials.c',
    'event.c',
    'file-access.c',
    'follow.c',
    'history.c',
    'journal.c',
    'notes.c',
    'pcap.c',
    'storage.c',
    'throttle.c',
    'watch.c',
    dependencies: [link, dependency('zlib')],
  ),
  sources: journal[1],
  dependencies: link,
)
