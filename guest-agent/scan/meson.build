survey_proto = custom_target(input: 'scan.proto', kwargs: compile_proto)

scan_sources = [agent_proto, survey_proto] + files(
  '../core/failure.c',
  '../core/text-file.c',
  '../files/info.c',
  '../files/place.c',
  '../files/walk.c',
  'activity.c',
  'files.c',
  'findings.c',
  'git.c',
  'main.c',
)

# The host's build of its messages.
scan_wire = declare_dependency(
  link_with: static_library('survey-wire', survey_proto, dependencies: wire),
  sources: survey_proto[1],
  dependencies: wire,
)
