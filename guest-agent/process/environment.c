#include "guest-agent/process/environment.h"

#include <string.h>

#include "guest-agent/core/scope.h"

static void environment_set(char **environment, const char *name, const char *value)
{
    size_t length = strlen(name);
    char **slot = environment;
    while (*slot && !(strncmp(*slot, name, length) == 0 && (*slot)[length] == '='))
        slot++;
    free(*slot);
    *slot = allocated(malloc(length + strlen(value) + 2));
    sprintf(*slot, "%s=%s", name, value);
}

char **environment_new(const Agent__Start *start, const User *user, Failure *failure)
{
    for (size_t i = 0; i < start->n_environment; i++) {
        const char *name = start->environment[i]->key;
        if (!*name || strchr(name, '=')) {
            failure_set(failure, AGENT__CODE__CODE_INVALID,
                        "'%.200s' cannot be the name of an environment variable", name);
            return NULL;
        }
    }

    const char *const defaults[][2] = {
        {"PATH", ENVIRONMENT_PATH}, {"HOME", user->home},   {"USER", user->name},
        {"LOGNAME", user->name},    {"SHELL", user->shell}, {"LANG", "C.UTF-8"},
    };
    char **environment =
        allocated(calloc(LENGTH(defaults) + start->n_environment + 2, sizeof(char *)));
    for (size_t i = 0; i < LENGTH(defaults); i++)
        environment_set(environment, defaults[i][0], defaults[i][1]);
    if (start->terminal)
        environment_set(environment, "TERM", "xterm-256color");
    for (size_t i = 0; i < start->n_environment; i++)
        environment_set(environment, start->environment[i]->key, start->environment[i]->value);
    return environment;
}

void environment_free(char ***environment)
{
    for (char **variable = *environment; variable && *variable; variable++)
        free(*variable);
    free(*environment);
}
