# `tine` has it too.
git_source = files('repository.c')
assemble_sources += git_source
