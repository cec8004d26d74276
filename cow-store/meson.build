subdir('base')

cow_store = declare_dependency(dependencies: base)
