images = declare_dependency(dependencies: base)
