# The host's end of the link to a guest's agent.
link = declare_dependency(
  link_with: static_library(
    'link',
    'call.c',
    'link.c',
    'reply.c',
    'stream.c',
    dependencies: [io, wire],
  ),
  dependencies: [io, wire],
)
