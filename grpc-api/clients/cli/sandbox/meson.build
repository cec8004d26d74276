cli_sources += custom_target(
  input: 'report.proto',
  output: compile_proto['output'],
  depend_files: api_protos,
  command: compile_proto['command'] + '--proto_path=@SOURCE_ROOT@/grpc-api/proto',
)
cli_sources += git_source + files(
  'apply.c',
  'changes.c',
  'credentials.c',
  'git.c',
  'ignore-edits.c',
  'ignore-rules.c',
  'listing.c',
  'manifest.c',
  'outgoing.c',
  'patterns.c',
  'scripts.c',
  'selection.c',
  'verb.c',
  'workspace.c',
)
