#include "grpc-api/server/calls/daemon.h"

#include "grpc-api/transport/home.h"

typedef struct {
    LoopFunc work;
    LoopFunc done;
    void *data;
} Work;

static void work_run(void *data, void *context)
{
    g_autofree Work *work = data;
    work->work(work->data);
    loop_post(context, work->done, work->data);
}

/* The pool has no limit. If the system refuses a new thread, the work waits for an existing one. */
void daemon_run_on_worker(Daemon *daemon, LoopFunc work, LoopFunc done, void *data)
{
    g_thread_pool_push(daemon->workers, g_memdup2(&(Work){work, done, data}, sizeof(Work)), NULL);
}

Daemon *daemon_new(const char *home)
{
    Daemon *daemon = g_new0(Daemon, 1);
    daemon->home = g_strdup(home);
    daemon->socket_path = home_socket_path(home);
    daemon->context = g_main_context_new();
    g_main_context_acquire(daemon->context);
    daemon->server = server_new(daemon->context);
    daemon->routes = g_ptr_array_new_with_free_func(g_free);
    daemon->workers = g_thread_pool_new(work_run, daemon->context, -1, false, NULL);
    daemon->shutdown_calls = g_ptr_array_new();
    return daemon;
}

void daemon_close_connections(Daemon *daemon)
{
    daemon->stopping = true;
    g_clear_pointer(&daemon->server, server_free);
}

void daemon_free(Daemon *daemon)
{
    g_thread_pool_free(daemon->workers, false, true);
    /* What was closed on other threads is freed on this one. */
    while (g_main_context_iteration(daemon->context, FALSE))
        continue;
    g_main_context_release(daemon->context);
    g_main_context_unref(daemon->context);
    g_clear_pointer(&daemon->tokens, tokens_free);
    g_ptr_array_unref(daemon->routes);
    g_ptr_array_unref(daemon->shutdown_calls);
    g_free(daemon->socket_path);
    g_free(daemon->home);
    g_free(daemon);
}

void finish_as_stopping(Call *call)
{
    call_finish_with_status(call, STATUS_UNAVAILABLE, ENGINE_STOPPED);
}
