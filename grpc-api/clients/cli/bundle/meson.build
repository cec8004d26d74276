cli_sources += files('contents.c', 'verbs.c')

verifier_sources = files('verifier.c')
