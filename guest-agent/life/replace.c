#include "guest-agent/life/replace.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "guest-agent/core/home.h"
#include "guest-agent/core/scope.h"
#include "guest-agent/core/server.h"
#include "guest-agent/core/text-file.h"
#include "guest-agent/process/spawn.h"

enum {
    PROGRAM_BYTES_MAX = 64 * 1024 * 1024,
    CHECK_TIMEOUT_MS = 10 * 1000,
};

static bool program_receive(Worker *worker, int fd, Failure *failure)
{
    for (size_t total = 0; total <= PROGRAM_BYTES_MAX;) {
        const Agent__Data *chunk;
        if (!worker_receive(worker, &agent__data__descriptor, (const void **)&chunk, failure))
            return false;
        if (!chunk)
            return true;
        if (!descriptor_write(fd, chunk->data.data, chunk->data.len))
            return failure_from_errno(failure, "cannot store the new agent");
        total += chunk->data.len;
    }
    return failure_set(failure, AGENT__CODE__CODE_EXHAUSTED, "the new agent is too large");
}

static bool program_install(const char *name, Failure *failure)
{
    char path[64];
    snprintf(path, sizeof path, HOME_PATH "/%s", name);
    char *const check[] = {path, "accepts", HOME_FORMAT, NULL};
    static const char *const consent[] = {"accepted\n", NULL};
    if (!program_answers(check, consent, CHECK_TIMEOUT_MS))
        return failure_set(failure, AGENT__CODE__CODE_INVALID,
                           "the new agent does not run here, or cannot take over from this one");
    if (rename(name, HOME_PROGRAM) < 0)
        return failure_from_errno(failure, "cannot install the new agent");
    return true;
}

static void agent_leave(void *data)
{
    server_exit_when_flushed();
}

bool replace_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    char name[] = "candidate-XXXXXX";
    scoped_fd fd = mkostemp(name, O_CLOEXEC);
    if (fd < 0 || fchmod(fd, 0700) < 0)
        return failure_from_errno(failure, "cannot store the new agent");
    bool received = program_receive(worker, fd, failure);
    descriptor_close(&fd);
    if (!received || !program_install(name, failure)) {
        unlink(name);
        return false;
    }

    static Job leaving = {.run = agent_leave};
    worker_wake_afterwards(worker, &leaving);
    return worker_send(worker, &empty_message.base, failure);
}
