test:
	$(CC) -o /tmp/leap leap.c
	/tmp/leap
