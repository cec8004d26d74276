# A server and a client on the transport, for the Python tests in this folder to talk to.
interop_sources = custom_target(input: 'interop.proto', kwargs: compile_proto)
foreach name : ['interop-client', 'interop-server']
  executable(name, name + '.c', interop_sources, dependencies: transport)
endforeach
