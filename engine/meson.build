engine_dependencies = [images, snapshot]
engine_sources = files('engine.c')

# Each folder uses only those before it.
subdir('host')
subdir('qemu')
subdir('link')
subdir('audit')
subdir('network')
subdir('vm')
subdir('core')
subdir('operations')
subdir('background')

engine_dependencies += [audit, link, network]
engine = declare_dependency(
  link_with: static_library('engine', engine_sources, dependencies: engine_dependencies),
  dependencies: engine_dependencies,
)
