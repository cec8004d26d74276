# The host's end of the link to a guest's agent.
link = declare_dependency(
  link_with: static_library(
    'link',
    'call.c',
    'conversation.c',
    'link.c',
    'observer.c',
    'reply.c',
    'sleep.c',
    'stream.c',
    dependencies: [io, wire],
  ),
  dependencies: [io, wire],
)
