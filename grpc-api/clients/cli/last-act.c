#include "grpc-api/clients/cli/last-act.h"

#include <glib.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void (*volatile last_act)(void *data);
static void *volatile last_act_data;
static const char *volatile last_words;
static volatile sig_atomic_t is_holding;
static volatile sig_atomic_t held_signal;

static void on_signal(int number)
{
    if (is_holding && !held_signal) {
        held_signal = number;
        return;
    }
    if (last_act)
        last_act(last_act_data);
    if (last_words && write(STDERR_FILENO, last_words, strlen(last_words)) < 0)
        last_words = NULL;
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

void last_act_set(void (*act)(void *data), void *data)
{
    last_act = NULL;
    last_act_data = data;
    last_act = act;
    signals_catch();
}

void last_words_set(const char *words)
{
    last_words = words;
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
