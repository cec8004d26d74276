#include "guest-agent/process/environment.h"

#include <string.h>

#include "guest-agent/core/scope.h"
#include "guest-agent/process/config.h"
#include "guest-agent/process/presets.h"

static void environment_set(char ***environment, const char *name, const char *value)
{
    size_t length = strlen(name);
    char **variables = *environment;
    size_t place = 0;
    while (variables[place] &&
           !(strncmp(variables[place], name, length) == 0 && variables[place][length] == '='))
        place++;
    if (!variables[place]) {
        variables = *environment = allocated(reallocarray(variables, place + 2, sizeof(char *)));
        variables[place + 1] = NULL;
    }
    free(variables[place]);
    variables[place] = allocated(malloc(length + strlen(value) + 2));
    sprintf(variables[place], "%s=%s", name, value);
}

/* `assignment` is NAME=VALUE. */
static void environment_assign(char ***environment, const char *assignment)
{
    const char *equals = strchr(assignment, '=');
    if (!equals)
        return;
    scoped_memory char *name = allocated(strndup(assignment, equals - assignment));
    environment_set(environment, name, equals + 1);
}

static void environment_add_presets(char ***environment)
{
    scoped_file *presets = presets_open();
    scoped_memory char *preset = NULL;
    size_t capacity = 0;
    while (presets && getdelim(&preset, &capacity, '\0', presets) > 0)
        environment_assign(environment, preset);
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
    char **environment = allocated(calloc(1, sizeof(char *)));
    for (size_t i = 0; i < LENGTH(defaults); i++)
        environment_set(&environment, defaults[i][0], defaults[i][1]);
    if (start->terminal)
        environment_set(&environment, "TERM", "xterm-256color");
    for (size_t i = 0; i < config_get()->n_environment; i++)
        environment_assign(&environment, config_get()->environment[i]);
    environment_add_presets(&environment);
    for (size_t i = 0; i < start->n_environment; i++)
        environment_set(&environment, start->environment[i]->key, start->environment[i]->value);
    return environment;
}

void environment_free(char ***environment)
{
    for (char **variable = *environment; variable && *variable; variable++)
        free(*variable);
    free(*environment);
}
