# Secrets, and the interceptor that puts them into a guest's requests.
secrets_dependencies = [audit, forward, link, dependency('libsoup-3.0'), dependency('openssl', version: '>= 3.0')]

secrets = declare_dependency(
  link_with: static_library(
    'secrets',
    'authority.c',
    'http-proxy.c',
    'http/body.c',
    'http/head.c',
    'http/mask.c',
    'http/request.c',
    'http/response.c',
    'http/websocket.c',
    'interceptor.c',
    'peer.c',
    'proxy-context.c',
    'vault.c',
    dependencies: secrets_dependencies,
  ),
  dependencies: secrets_dependencies,
)
