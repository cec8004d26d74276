#include "guest-agent/process/log.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "guest-agent/core/scope.h"

enum {
    WORD_BITS = 64,
};

struct Log {
    uint32_t argument_count;
    char arguments[4092]; /* each ends with a NUL */
    uint8_t ring[LOG_BYTES];
    uint64_t from_stderr[LOG_BYTES / WORD_BITS];
};

Log *log_open(const char *path, Failure *failure)
{
    scoped_fd fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    Log *log = MAP_FAILED;
    if (fd >= 0 && ftruncate(fd, sizeof *log) == 0)
        log = mmap(NULL, sizeof *log, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (log == MAP_FAILED) {
        failure_from_errno(failure, "cannot make a log for the process");
        return NULL;
    }
    madvise(log, sizeof *log, MADV_DONTFORK);
    return log;
}

void log_close(Log *log)
{
    munmap(log, sizeof *log);
}

void log_set_command(Log *log, char *const *command, size_t count)
{
    for (size_t i = 0, used = 0; i < count && used < LOG_COMMAND_BYTES; i++) {
        size_t length = strnlen(command[i], LOG_COMMAND_BYTES - used);
        memcpy(log->arguments + used, command[i], length);
        used += length + 1;
        log->argument_count++;
    }
}

char **log_command(Log *log, size_t *count)
{
    *count = log->argument_count;
    char **command = allocated(calloc(*count + 1, sizeof *command));
    char *argument = log->arguments;
    for (size_t i = 0; i < *count; i++, argument += strlen(argument) + 1)
        command[i] = argument;
    return command;
}

static void bits_set(uint64_t *words, size_t first, size_t end, bool value)
{
    for (size_t bit = first; bit < end;) {
        size_t shift = bit % WORD_BITS;
        size_t count = MIN(WORD_BITS - shift, end - bit);
        uint64_t mask = UINT64_MAX >> (WORD_BITS - count) << shift;
        uint64_t *word = &words[bit / WORD_BITS];
        *word = value ? *word | mask : *word & ~mask;
        bit += count;
    }
}

/* The first bit from `first` on that is not `value`, or `end`. */
static size_t bits_skip(const uint64_t *words, size_t first, size_t end, bool value)
{
    for (size_t bit = first; bit < end; bit += WORD_BITS - bit % WORD_BITS) {
        uint64_t word = words[bit / WORD_BITS];
        uint64_t others = (value ? ~word : word) >> bit % WORD_BITS;
        if (others)
            return MIN(bit + __builtin_ctzll(others), end);
    }
    return end;
}

ssize_t log_fill(Log *log, uint64_t offset, int fd, size_t size, bool from_stderr)
{
    size_t position = offset % LOG_BYTES;
    ssize_t filled = read(fd, log->ring + position, MIN(size, LOG_BYTES - position));
    if (filled > 0)
        bits_set(log->from_stderr, position, position + filled, from_stderr);
    return filled;
}

void log_read(Log *log, uint64_t offset, size_t size, Agent__Output *output)
{
    size_t position = offset % LOG_BYTES;
    bool from_stderr = log->from_stderr[position / WORD_BITS] >> position % WORD_BITS & 1;
    size_t end =
        bits_skip(log->from_stderr, position, MIN(position + size, LOG_BYTES), from_stderr);
    output->offset = offset;
    output->data = (ProtobufCBinaryData){end - position, log->ring + position};
    output->stderr = from_stderr;
}
