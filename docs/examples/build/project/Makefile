# A program of 36 C files, which this also writes. Each compilation names the VM that did it.
first := $(shell seq 1 18)
second := $(shell seq 19 36)

program: main.c $(first:%=part%.o) $(second:%=part%.o)
	@$(CC) -o $@ $^

%.o: %.c
	@read vm < /proc/sys/kernel/hostname; echo "$$vm compiles $<"; exec $(CC) -pipe -c $<

part%.c:
	$(file > $@,extern int sum; __attribute__((constructor)) static void add(void) { sum += $*; })

# So that "halfway" does not depend on how fast the host is, make waits there for the file `go`.
$(second:%=part%.o): | go
go: $(first:%=part%.o)
	@touch halfway; until [ -e go ]; do sleep 0.5; done

.SECONDARY:
