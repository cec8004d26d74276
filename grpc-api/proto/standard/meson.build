# gRPC's own services, and the descriptors that reflection hands out.
health_proto = custom_target(input: 'health.proto', kwargs: compile_proto)
reflection_proto = custom_target(input: 'reflection.proto', kwargs: compile_proto)

descriptors = custom_target(
  input: [api_protos, 'health.proto'],
  output: 'descriptors.pb',
  command: [
    protoc,
    '--proto_path=@SOURCE_ROOT@/grpc-api/proto',
    '--descriptor_set_out=@OUTPUT@',
    '@INPUT@',
  ],
)
descriptor_sources = import('gnome').compile_resources(
  'descriptors',
  'descriptors.xml',
  dependencies: descriptors,
)
