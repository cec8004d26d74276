cli_sources += custom_target(
  input: 'report.proto',
  output: compile_proto['output'],
  depend_files: api_protos,
  command: compile_proto['command'] + '--proto_path=@SOURCE_ROOT@/grpc-api/proto',
)
cli_sources += files(
  'apply.c',
  'changes.c',
  'git.c',
  'listing.c',
  'manifest.c',
  'scripts.c',
  'verb.c',
  'workspace.c',
)
