executable(
  'tine-agent',
  'revision.c',
  agent_proto[1],
  objects: tine_agent.extract_all_objects(recursive: false),
  include_directories: root,
  dependencies: threads,
  link_args: ['-static-pie', '-s', '-lprotobuf-c', '-Wl,--wrap=outbox_send_handshake'],
  override_options: ['b_sanitize=none', 'b_coverage=false'],
)
