#include "cow-store/store/signal-guard.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>

#include "cow-store/store/page.h"
#include "cow-store/store/reserve.h"

enum {
    PAGE_FAULT_WAS_WRITE = 2, /* in x86's error code */
};

static _Thread_local sigjmp_buf *volatile armed;
static struct sigaction former_bus, former_segv;
static char reserve_path[PATH_MAX];

static void on_signal(int number, siginfo_t *information, void *context)
{
    bool is_fault = information->si_code > 0;
    bool lacks_room = is_fault && number == SIGBUS &&
                      (((ucontext_t *)context)->uc_mcontext.gregs[REG_ERR] & PAGE_FAULT_WAS_WRITE);
    int saved_errno = errno;
    if (lacks_room && reserve_yield(reserve_path)) {
        errno = saved_errno;
        return;
    }
    if (armed && is_fault && !lacks_room)
        siglongjmp(*armed, 1);
    sigaction(number, number == SIGBUS ? &former_bus : &former_segv, NULL);
    if (!is_fault) /* a fault comes again by itself */
        raise(number);
}

static void on_assertion(MDB_env *environment, const char *message)
{
    if (armed)
        siglongjmp(*armed, 1);
}

static void signals_take_over(void)
{
    /* With no signal blocked in the handler, arming needs no system call to save the mask. */
    struct sigaction action = {.sa_sigaction = on_signal,
                               .sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK};
    sigaction(SIGBUS, &action, &former_bus);
    sigaction(SIGSEGV, &action, &former_segv);
}

int signal_guard_install(MDB_env *environment, const char *directory)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    g_snprintf(reserve_path, sizeof reserve_path, "%s/" RESERVE_FILE, directory);
    pthread_once(&once, signals_take_over);
    return mdb_env_set_assert(environment, on_assertion);
}

int signal_guard_run(int (*call)(void *data), void *data)
{
    sigjmp_buf way_out;
    if (sigsetjmp(way_out, false)) {
        armed = NULL;
        return STATUS_DAMAGED;
    }
    armed = &way_out;
    atomic_signal_fence(memory_order_seq_cst);
    int status = call(data);
    atomic_signal_fence(memory_order_seq_cst);
    armed = NULL;
    return status;
}

static int pages_touch(void *data)
{
    const MDB_val *range = data;
    const volatile char *bytes = range->mv_data;
    for (size_t offset = 0; offset < range->mv_size; offset += PAGE_BYTES)
        (void)bytes[offset];
    (void)bytes[range->mv_size - 1];
    return MDB_SUCCESS;
}

bool mapping_is_readable(const void *data, size_t size)
{
    return size == 0 ||
           signal_guard_run(pages_touch, &(MDB_val){size, (void *)data}) == MDB_SUCCESS;
}
