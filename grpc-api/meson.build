# Where an engine keeps its state, and where it listens.
home = declare_dependency(
  link_with: static_library('home', 'home.c', dependencies: base),
  dependencies: base,
)

# What both ends of a connection over TCP share.
tls_dependencies = [base, dependency('libssl'), dependency('libcrypto')]
tls = declare_dependency(
  link_with: static_library('tls', 'tls.c', dependencies: tls_dependencies),
  dependencies: tls_dependencies,
)

subdir('proto/tine/v1')
subdir('proto/standard')
subdir('transport')
subdir('server')
subdir('cli')
