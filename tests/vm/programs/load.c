/* load FILE: a thread on each CPU keeps rewriting its own pages, in memory and in FILE, and checks
 * that each still holds what it wrote last. Thread N counts its rounds in /run/load.N. At the first
 * wrong word the program exits with 1. */
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sysinfo.h>
#include <unistd.h>

enum {
    PAGE_BYTES = 4096,
    MEMORY_PAGES = 256,
    DISK_PAGES = 4,
    REST_US = 100 * 1000,
};

typedef struct {
    uint64_t words[PAGE_BYTES / sizeof(uint64_t)];
} Page;

static int disk;

static uint64_t word_at(uint64_t round, size_t page, size_t index)
{
    return round ? (round << 32 | page << 9 | index) * UINT64_C(0x9e3779b97f4a7c15) : 0;
}

/* Checks that the page is from the round before, and makes it one of this round. */
static void advance(Page *page, size_t number, uint64_t round, const char *place)
{
    for (size_t i = 0; i < sizeof page->words / sizeof *page->words; i++) {
        if (page->words[i] != word_at(round - 1, number, i))
            errx(1, "page %zu in %s is wrong in round %ju", number, place, (uintmax_t)round);
        page->words[i] = word_at(round, number, i);
    }
}

static void advance_on_disk(Page *buffer, size_t number, uint64_t round)
{
    off_t offset = (off_t)(number * PAGE_BYTES);
    if (pread(disk, buffer, PAGE_BYTES, offset) != PAGE_BYTES)
        err(1, "cannot read");
    advance(buffer, number, round, "the file");
    if (pwrite(disk, buffer, PAGE_BYTES, offset) != PAGE_BYTES)
        err(1, "cannot write");
}

static void *work(void *data)
{
    size_t cpu = (size_t)data;
    cpu_set_t cpus = {0};
    CPU_SET(cpu, &cpus);
    char path[32];
    snprintf(path, sizeof path, "/run/load.%zu", cpu);
    int counter = open(path, O_WRONLY | O_CREAT | O_APPEND, 0644);
    Page *pages = aligned_alloc(PAGE_BYTES, (MEMORY_PAGES + 1) * sizeof *pages);
    if (counter < 0 || !pages || sched_setaffinity(0, sizeof cpus, &cpus) < 0)
        err(1, "cannot start on CPU %zu", cpu);
    for (size_t i = 0; i < MEMORY_PAGES; i++)
        pages[i] = (Page){0};

    for (uint64_t round = 1; write(counter, ".", 1) == 1; round++) {
        for (size_t i = 0; i < MEMORY_PAGES; i++)
            advance(&pages[i], i, round, "memory");
        for (size_t i = 0; i < DISK_PAGES; i++)
            advance_on_disk(&pages[MEMORY_PAGES], cpu * DISK_PAGES + i, round);
        usleep(REST_US);
    }
    err(1, "cannot count");
}

int main(int argc, char **argv)
{
    size_t cpus = get_nprocs();
    disk = argc == 2 ? open(argv[1], O_RDWR | O_CREAT | O_TRUNC | O_DIRECT, 0644) : -1;
    if (disk < 0 || ftruncate(disk, (off_t)(cpus * DISK_PAGES * PAGE_BYTES)) < 0)
        err(1, "cannot make the file");
    for (size_t cpu = 1; cpu < cpus; cpu++)
        if (pthread_create(&(pthread_t){0}, NULL, work, (void *)cpu) != 0)
            errx(1, "cannot start a thread");
    work(NULL);
}
