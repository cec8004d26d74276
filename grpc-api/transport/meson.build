# Where an engine keeps its state, and where it listens.
home = declare_dependency(
  link_with: static_library('home', 'home.c', dependencies: base),
  dependencies: base,
)

# What both ends of a connection over TCP share.
tls_dependencies = [io, dependency('libssl'), dependency('libcrypto')]
tls = declare_dependency(
  link_with: static_library('tls', 'tls.c', dependencies: tls_dependencies),
  dependencies: tls_dependencies,
)

nghttp2 = dependency('libnghttp2')

# gRPC over HTTP/2, for any service.
transport = declare_dependency(
  link_with: static_library(
    'transport',
    'client.c',
    'connection.c',
    'framing.c',
    'http2-socket.c',
    'message.c',
    'server.c',
    'status.c',
    dependencies: [io, nghttp2, protobuf_c],
  ),
  dependencies: [io, protobuf_c],
)
