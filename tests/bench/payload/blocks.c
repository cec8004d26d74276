/* Runs in the guest: writes or reads a file's blocks, and prints the bytes a second.
 *
 *     blocks fill|verify|write|read|random-write|random-read FILE MIB SEED
 *
 * Every page is noise behind a stamp of the seed and its offset. So no page compresses or repeats
 * another, making one costs next to nothing, and each that is read can be checked. `fill` and
 * `verify` use the page cache; the others bypass it, with DEPTH requests in flight. */
#include <err.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    PAGE_BYTES = 4096,
    PAGE_WORDS = PAGE_BYTES / sizeof(uint64_t),
    MIB = 1 << 20,
    DEPTH = 8,
    RANDOM_REQUESTS = 4096,
};

typedef struct {
    const char *name;
    bool writes;
    bool random;
    bool direct;
} Pattern;

static const Pattern patterns[] = {
    {"fill", .writes = true},
    {"verify", .writes = false},
    {"write", .writes = true, .direct = true},
    {"read", .direct = true},
    {"random-write", .writes = true, .random = true, .direct = true},
    {"random-read", .random = true, .direct = true},
};

typedef struct {
    struct iocb control;
    uint64_t *words;
} Request;

typedef struct {
    const Pattern *pattern;
    int fd;
    uint64_t seed;
    uint64_t file_bytes;
    uint64_t block_bytes;
    uint64_t submitted;
    uint64_t noise;
    aio_context_t context;
    Request requests[DEPTH];
} Job;

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static uint64_t job_next_noise(Job *job)
{
    job->noise ^= job->noise << 13;
    job->noise ^= job->noise >> 7;
    job->noise ^= job->noise << 17;
    return job->noise;
}

static void job_submit(Job *job, size_t slot)
{
    Request *request = &job->requests[slot];
    uint64_t block = job->pattern->random ? job_next_noise(job) : job->submitted;
    uint64_t offset = block % (job->file_bytes / job->block_bytes) * job->block_bytes;
    for (size_t page = 0; job->pattern->writes && page < job->block_bytes / PAGE_BYTES; page++) {
        request->words[page * PAGE_WORDS] = job->seed;
        request->words[page * PAGE_WORDS + 1] = offset + page * PAGE_BYTES;
    }
    request->control = (struct iocb){
        .aio_data = slot,
        .aio_lio_opcode = job->pattern->writes ? IOCB_CMD_PWRITE : IOCB_CMD_PREAD,
        .aio_fildes = job->fd,
        .aio_buf = (uintptr_t)request->words,
        .aio_nbytes = job->block_bytes,
        .aio_offset = (int64_t)offset,
    };
    if (syscall(SYS_io_submit, job->context, 1, (struct iocb *[]){&request->control}) != 1)
        err(1, "cannot submit a request");
    job->submitted++;
}

/* Returns the slot of a request that has ended well. */
static size_t job_collect(Job *job)
{
    struct io_event event = {0};
    if (syscall(SYS_io_getevents, job->context, 1, 1, &event, NULL) != 1)
        err(1, "cannot wait for a request");
    if (event.res != (int64_t)job->block_bytes)
        errx(1, "a request failed: %s", event.res < 0 ? strerror((int)-event.res) : "cut short");

    const Request *request = &job->requests[event.data];
    for (size_t page = 0; !job->pattern->writes && page < job->block_bytes / PAGE_BYTES; page++) {
        const uint64_t *stamp = &request->words[page * PAGE_WORDS];
        if (stamp[0] != job->seed || stamp[1] != request->control.aio_offset + page * PAGE_BYTES)
            errx(1, "a page is not the one that was written");
    }
    return event.data;
}

static void job_open(Job *job, const char *path)
{
    job->fd = open(path, O_RDWR | O_CREAT | (job->pattern->direct ? O_DIRECT : 0), 0600);
    /* ext4 would take writes that extend the file one at a time. */
    if (job->fd < 0 || (job->pattern->writes && fallocate(job->fd, 0, 0, (off_t)job->file_bytes)))
        err(1, "cannot prepare %s", path);
    if (syscall(SYS_io_setup, DEPTH, &job->context) < 0)
        err(1, "cannot set up asynchronous I/O");
}

static void job_make_buffer(Job *job, size_t slot)
{
    uint64_t *words = aligned_alloc(PAGE_BYTES, job->block_bytes);
    if (!words)
        err(1, "cannot make a buffer");
    for (size_t i = 0; i < job->block_bytes / sizeof *words; i++)
        words[i] = job_next_noise(job);
    job->requests[slot].words = words;
}

/* Returns the bytes a second. */
static double job_run(Job *job)
{
    uint64_t count = job->pattern->random ? RANDOM_REQUESTS : job->file_bytes / job->block_bytes;
    size_t depth = count < DEPTH ? count : DEPTH;
    for (size_t slot = 0; slot < depth; slot++)
        job_make_buffer(job, slot);

    double started_s = now_s();
    for (size_t slot = 0; slot < depth; slot++)
        job_submit(job, slot);
    for (uint64_t done = 0; done < count; done++) {
        size_t slot = job_collect(job);
        if (job->submitted < count)
            job_submit(job, slot);
    }
    return (double)(count * job->block_bytes) / (now_s() - started_s);
}

int main(int argc, char **argv)
{
    static Job job;
    for (size_t i = 0; argc == 5 && i < sizeof patterns / sizeof *patterns; i++)
        if (strcmp(argv[1], patterns[i].name) == 0)
            job.pattern = &patterns[i];
    job.file_bytes = job.pattern ? strtoull(argv[3], NULL, 10) * MIB : 0;
    if (job.file_bytes == 0)
        errx(2, "usage: blocks fill|verify|write|read|random-write|random-read FILE MIB SEED");
    job.seed = strtoull(argv[4], NULL, 10);
    job.block_bytes = job.pattern->random ? PAGE_BYTES : MIB;
    job.noise = (uint64_t)(now_s() * 1e9) | 1;

    job_open(&job, argv[2]);
    printf("%.0f\n", job_run(&job));
    if (fdatasync(job.fd) < 0)
        err(1, "cannot flush %s", argv[2]);
    return 0;
}
