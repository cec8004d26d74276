nghttp2 = dependency('libnghttp2')

# gRPC over HTTP/2, for any service.
transport = declare_dependency(
  link_with: static_library(
    'transport',
    'call.c',
    'client.c',
    'connection.c',
    'framing.c',
    'intake.c',
    'message.c',
    'server.c',
    'status.c',
    'carrier.c',
    dependencies: [base, nghttp2, protobuf_c],
  ),
  dependencies: [base, protobuf_c],
)
