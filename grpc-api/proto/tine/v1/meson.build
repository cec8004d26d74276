api_protos = files(
  'audit.proto',
  'branches.proto',
  'browser.proto',
  'bundles.proto',
  'files.proto',
  'images.proto',
  'pools.proto',
  'processes.proto',
  'recordings.proto',
  'secrets.proto',
  'tokens.proto',
  'upkeep.proto',
  'vms.proto',
)
install_data(api_protos, install_dir: get_option('datadir') / 'tine/proto/tine/v1')

# These files import each other by the path that clients know them by.
api_root = [root, include_directories('../..')]
api_sources = []
api_headers = []
foreach proto : api_protos
  generated = custom_target(
    input: proto,
    output: compile_proto['output'],
    depend_files: api_protos,
    command: [
      protoc,
      '--proto_path=@SOURCE_ROOT@/grpc-api/proto',
      '--c_out=@BUILD_ROOT@/grpc-api/proto',
      '@INPUT@',
    ],
  )
  api_sources += generated
  api_headers += generated[1]
endforeach

# The messages of the package tine.v1.
api = declare_dependency(
  link_with: static_library(
    'api',
    api_sources,
    include_directories: api_root,
    dependencies: protobuf_c,
  ),
  sources: api_headers,
  include_directories: api_root,
  dependencies: protobuf_c,
)
