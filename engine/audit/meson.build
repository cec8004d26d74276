audit_items = custom_target(input: 'items.proto', kwargs: compile_proto)

audit = declare_dependency(
  link_with: static_library(
    'audit',
    audit_items,
    'audit.c',
    'denials.c',
    'event.c',
    'follower.c',
    'items.c',
    'reader.c',
    'throttle.c',
    'trail-file.c',
    dependencies: [link, dependency('zlib')],
  ),
  sources: audit_items[1],
  dependencies: link,
)
