# Each folder uses only those before it. python/ is built by pip, from the top of the repository.
subdir('common')
subdir('sandbox')
subdir('cli')
subdir('mcp')
subdir('web')
