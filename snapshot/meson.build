records = custom_target(input: 'records.proto', kwargs: compile_proto)

snapshot = declare_dependency(
  link_with: static_library('snapshot', records, dependencies: [base, protobuf_c]),
  sources: records[1],
  dependencies: [base, protobuf_c],
)
