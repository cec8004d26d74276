# Where an engine keeps its state, and where it listens.
home = declare_dependency(
  link_with: static_library('home', 'home.c', dependencies: base),
  dependencies: base,
)

subdir('proto/tine/v1')
subdir('transport')
subdir('server')
subdir('cli')
