#include "grpc-api/cli/streams/last-act.h"

#include <glib.h>
#include <signal.h>

static void (*volatile last_act)(void *data);
static void *volatile last_act_data;

static void on_signal(int number)
{
    if (last_act)
        last_act(last_act_data);
    raise(number);
}

void last_act_set(void (*act)(void *data), void *data)
{
    static const int fatal[] = {SIGABRT, SIGALRM, SIGHUP,  SIGINT,  SIGPIPE,
                                SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
    last_act = NULL;
    last_act_data = data;
    last_act = act;

    const struct sigaction once = {.sa_handler = on_signal, .sa_flags = SA_RESETHAND};
    for (size_t i = 0; i < G_N_ELEMENTS(fatal); i++) {
        struct sigaction present;
        if (sigaction(fatal[i], NULL, &present) == 0 && present.sa_handler == SIG_DFL)
            sigaction(fatal[i], &once, NULL);
    }
}
