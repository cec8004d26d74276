agent_proto = custom_target(input: 'agent.proto', kwargs: compile_proto)
wire_sources = [agent_proto, files('frame.c', 'outbox.c', 'session.c')]

# The host's build of the wire format. The agent compiles the same sources for itself.
wire = declare_dependency(
  link_with: static_library('wire', wire_sources, include_directories: root, dependencies: protobuf_c),
  sources: agent_proto[1],
  include_directories: root,
  dependencies: protobuf_c,
)
