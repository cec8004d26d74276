#include "grpc-api/clients/common/signals.h"

#include <glib.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void (*volatile cleanup_function)(void *data);
static void *volatile cleanup_data;
static const char *volatile cleanup_message;
static volatile sig_atomic_t is_holding;
static volatile sig_atomic_t held_signal;

static void on_signal(int number)
{
    if (is_holding && !held_signal) {
        held_signal = number;
        return;
    }
    if (cleanup_function)
        cleanup_function(cleanup_data);
    if (cleanup_message && write(STDERR_FILENO, cleanup_message, strlen(cleanup_message)) < 0)
        cleanup_message = NULL;
    raise(number);
}

static void signals_catch(void)
{
    static const int fatal[] = {SIGABRT, SIGALRM, SIGHUP,  SIGINT,  SIGPIPE,
                                SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
    const struct sigaction once = {.sa_handler = on_signal, .sa_flags = SA_RESETHAND | SA_RESTART};
    for (size_t i = 0; i < G_N_ELEMENTS(fatal); i++) {
        struct sigaction present;
        if (sigaction(fatal[i], NULL, &present) == 0 && present.sa_handler == SIG_DFL)
            sigaction(fatal[i], &once, NULL);
    }
}

void signal_cleanup_set(void (*cleanup)(void *data), void *data)
{
    cleanup_function = NULL;
    cleanup_data = data;
    cleanup_function = cleanup;
    signals_catch();
}

void signal_message_set(const char *message)
{
    cleanup_message = message;
    signals_catch();
}

void signals_hold(void)
{
    is_holding = true;
    signals_catch();
}

void signals_release(void)
{
    is_holding = false;
    if (held_signal) {
        fflush(stdout);
        on_signal(held_signal);
    }
}
