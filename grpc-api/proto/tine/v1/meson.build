api_protos = files('audit.proto', 'files.proto', 'processes.proto', 'secrets.proto', 'vms.proto')
install_data(api_protos, install_dir: get_option('datadir') / 'tine/proto/tine/v1')

api_sources = []
api_headers = []
foreach proto : api_protos
  generated = custom_target(input: proto, kwargs: compile_proto)
  api_sources += generated
  api_headers += generated[1]
endforeach

# The messages of the package tine.v1.
api = declare_dependency(
  link_with: static_library('api', api_sources, include_directories: root, dependencies: protobuf_c),
  sources: api_headers,
  include_directories: root,
  dependencies: protobuf_c,
)
