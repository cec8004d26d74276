#include "guest-agent/process/ledger.h"

#include <err.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "guest-agent/core/scope.h"

static struct {
    uint64_t last_id;
    uint8_t spare[56];
    Record records[LEDGER_RECORDS];
} * ledger;

void ledger_open(void)
{
    scoped_fd fd = open("ledger", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0 || ftruncate(fd, sizeof *ledger) < 0)
        err(1, "cannot open the ledger");
    ledger = mmap(NULL, sizeof *ledger, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (ledger == MAP_FAILED)
        err(1, "cannot map the ledger");
}

Record *ledger_record(unsigned index)
{
    return &ledger->records[index];
}

uint64_t ledger_next_id(void)
{
    return ++ledger->last_id;
}

Record *ledger_find_free(void)
{
    for (unsigned i = 0; i < LEDGER_RECORDS; i++)
        if (!ledger->records[i].id)
            return &ledger->records[i];
    return NULL;
}

void ledger_note_exit(const siginfo_t *child)
{
    for (unsigned i = 0; i < LEDGER_RECORDS; i++) {
        Record *record = &ledger->records[i];
        if (record->id && record->pid == child->si_pid && !record->exited) {
            record->wait_status = child->si_code == CLD_EXITED ? W_EXITCODE(child->si_status, 0)
                                                               : W_EXITCODE(0, child->si_status);
            record->exited = true;
            return;
        }
    }
}

void ledger_forget_descriptors(void)
{
    for (unsigned i = 0; i < LEDGER_RECORDS; i++)
        for (size_t j = 0; ledger->records[i].id && j < LENGTH(ledger->records[i].fds); j++)
            ledger->records[i].fds[j] = -1;
}
