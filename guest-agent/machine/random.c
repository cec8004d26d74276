/* BoringSSL, and so Chromium, keeps a generator in each thread, and reseeds it when the process has
 * forked. It learns that from its fork detection page: one page with MADV_WIPEONFORK that holds a
 * 32-bit 1, which the kernel clears in a child. The agent clears it from outside. Other programs
 * keep real data in such mappings, so a page with any other content is left alone.
 *
 * Only /proc/PID/smaps shows the flag, and reading it takes an emulated CPU some 40 ms for one of
 * Chromium's processes. So the agent remembers what it found, and a snapshot carries that to each
 * fork. A process is read again only if it had no such page, and has run since. */
#include "guest-agent/machine/random.h"

#include <err.h>
#include <fcntl.h>
#include <linux/random.h>
#include <string.h>
#include <sys/ioctl.h>

#include "guest-agent/core/clock.h"
#include "guest-agent/core/loop.h"
#include "guest-agent/core/scope.h"

enum {
    ENTROPY_BYTES_MAX = 512,
    PAGE_BYTES = 4096,
    /* A process has one for each copy of the library that it has loaded. */
    PAGES_MAX = 8,
    /* Between background scans, which leave little for the scan during a resume or fork. */
    SCAN_INTERVAL_MS = 10 * 1000,
};

typedef struct ScannedProcess {
    LIST_ENTRY(ScannedProcess) in_list;
    pid_t pid;
    bool is_listed;      /* in /proc, by the scan under way */
    bool has_no_mapping; /* as a kernel thread */
    int64_t cpu_ns;      /* that it had used before it was read */
    /* /proc/PID/mem, if it has pages. It reads as empty after an exit or exec. */
    int memory;
    off_t pages[PAGES_MAX];
    size_t page_count;
} ScannedProcess;

static LIST_HEAD(, ScannedProcess) processes;

/* New entropy alone would reach the generator only at its next reseeding, up to a minute later. */
static bool kernel_reseed(ProtobufCBinaryData entropy, Failure *failure)
{
    if (entropy.len > ENTROPY_BYTES_MAX)
        return failure_set(failure, AGENT__CODE__CODE_INVALID, "too much entropy");
    struct {
        int bits;
        int size;
        uint8_t bytes[ENTROPY_BYTES_MAX];
    } pool_info = {.bits = (int)entropy.len * 8, .size = (int)entropy.len};
    memcpy(pool_info.bytes, entropy.data, entropy.len);

    /* The device is opened once, so that a guest that removes it can still be forked. */
    static int device = -1;
    if (device < 0)
        device = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
    if (ioctl(device, RNDADDENTROPY, &pool_info) < 0 || ioctl(device, RNDRESEEDCRNG) < 0)
        return failure_from_errno(failure, "cannot reseed the VM's kernel");
    return true;
}

static bool page_is_set(int memory, off_t address)
{
    static const uint32_t set[PAGE_BYTES / sizeof(uint32_t)] = {1};
    static uint8_t page[PAGE_BYTES];
    return pread(memory, page, sizeof page, address) == sizeof page &&
           memcmp(page, set, sizeof page) == 0;
}

static int process_open(const ScannedProcess *process, const char *file, int flags)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/%s", process->pid, file);
    return open(path, flags | O_CLOEXEC);
}

static void process_consider_page(ScannedProcess *process, off_t address)
{
    if (process->memory < 0)
        process->memory = process_open(process, "mem", O_RDWR);
    if (process->page_count < PAGES_MAX && page_is_set(process->memory, address))
        process->pages[process->page_count++] = address;
}

/* A mapping's lines begin with one for its addresses, and end with one for its flags. */
static void process_find_pages(ScannedProcess *process)
{
    descriptor_close(&process->memory);
    process->page_count = 0;
    process->has_no_mapping = true;
    scoped_file *smaps = fdopen(process_open(process, "smaps", O_RDONLY), "r");
    scoped_memory char *line = NULL;
    size_t capacity = 0;
    uint64_t start = 0, end = 0;
    while (smaps && getline(&line, &capacity, smaps) > 0) {
        process->has_no_mapping = false;
        if (end == 0) {
            char *dash;
            start = strtoull(line, &dash, 16);
            end = strtoull(dash + 1, NULL, 16);
        } else if (strncmp(line, "VmFlags:", strlen("VmFlags:")) == 0) {
            if (end - start == PAGE_BYTES && strstr(line, " wf"))
                process_consider_page(process, (off_t)start);
            end = 0;
        }
    }
    if (process->page_count == 0)
        descriptor_close(&process->memory);
}

static void process_update(ScannedProcess *process)
{
    uint8_t byte;
    if (process->page_count > 0 && pread(process->memory, &byte, 1, process->pages[0]) == 1)
        return;
    /* A kernel thread is in no process group, unlike a program that has got its pid since. */
    if (process->has_no_mapping && getpgid(process->pid) == 0)
        return;
    clockid_t clock;
    if (clock_getcpuclockid(process->pid, &clock) != 0)
        return;
    int64_t cpu_ns = clock_read_ns(clock);
    if (cpu_ns != process->cpu_ns)
        process_find_pages(process);
    process->cpu_ns = cpu_ns;
}

static void process_clear_pages(const ScannedProcess *process)
{
    static const uint32_t zero = 0;
    for (size_t i = 0; i < process->page_count; i++)
        if (page_is_set(process->memory, process->pages[i]) &&
            pwrite(process->memory, &zero, sizeof zero, process->pages[i]) < 0)
            warn("cannot renew the random state of process %d", process->pid);
}

static ScannedProcess *processes_get(pid_t pid)
{
    ScannedProcess *process;
    LIST_FOREACH(process, &processes, in_list)
    if (process->pid == pid)
        return process;
    process = allocated(malloc(sizeof *process));
    *process = (ScannedProcess){.pid = pid, .cpu_ns = -1, .memory = -1};
    LIST_INSERT_HEAD(&processes, process, in_list);
    return process;
}

/* Returns whether any that is left has a page. */
static bool processes_drop_unlisted(void)
{
    bool has_pages = false;
    for (ScannedProcess *process = LIST_FIRST(&processes), *next; process; process = next) {
        next = LIST_NEXT(process, in_list);
        if (process->is_listed) {
            process->is_listed = false;
            has_pages |= process->page_count > 0;
        } else {
            LIST_REMOVE(process, in_list);
            descriptor_close(&process->memory);
            free(process);
        }
    }
    return has_pages;
}

/* Returns whether any process has a page. */
static bool processes_scan(bool clears)
{
    /* Kept open, for a guest that unmounts it or runs out of files. */
    static DIR *folder;
    if (!folder && !(folder = opendir("/proc")))
        return false;
    rewinddir(folder);
    pid_t agent = getpid();
    for (const struct dirent *entry; (entry = readdir(folder));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid <= 0 || pid == agent)
            continue;
        ScannedProcess *process = processes_get(pid);
        process->is_listed = true;
        process_update(process);
        if (clears)
            process_clear_pages(process);
    }
    return processes_drop_unlisted();
}

/* An idle guest in which nothing uses BoringSSL is not woken again. */
static void scan_ahead(void *data)
{
    if (processes_scan(false))
        random_scan_later();
}

void random_scan_later(void)
{
    static Job scanning = {.run = scan_ahead};
    job_wake_at(&scanning, clock_uptime_ms() + SCAN_INTERVAL_MS);
}

bool random_renew(ProtobufCBinaryData entropy, Failure *failure)
{
    /* In this order, or a process could reseed from the kernel's old state. */
    if (!kernel_reseed(entropy, failure))
        return false;
    processes_scan(true);
    random_scan_later();
    return true;
}
