tined_sources += files('service.c', 'summary.c')

# tine-verify describes a bundle as the engine does.
bundle_summary_sources = files('../resource.c', 'summary.c')
