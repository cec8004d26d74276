scan_proto = custom_target(input: 'scan.proto', kwargs: compile_proto)

scan_sources = [agent_proto, scan_proto] + files(
  '../core/failure.c',
  '../core/text-file.c',
  '../files/path.c',
  '../files/walk.c',
  'main.c',
)

# The host's build of its messages.
scan_wire = declare_dependency(
  link_with: static_library('scan-wire', scan_proto, dependencies: wire),
  sources: scan_proto[1],
  dependencies: wire,
)
