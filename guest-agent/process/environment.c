#include "guest-agent/process/environment.h"

#include <err.h>
#include <fcntl.h>
#include <string.h>

#include "guest-agent/core/scope.h"
#include "guest-agent/core/text-file.h"

#define PRESETS_FILE "presets"
#define PRESETS_TEMPORARY "presets.new"

static const Agent__Config nothing = AGENT__CONFIG__INIT;
static const Agent__Config *config;

void config_load(void)
{
    size_t size;
    scoped_memory char *packed = text_file_load(CONFIG_FILE, &size);
    if (packed)
        config = agent__config__unpack(NULL, size, (const uint8_t *)packed);
    if (packed && !config)
        warnx("the image's configuration is malformed");
}

const Agent__Config *config_get(void)
{
    return config ? config : &nothing;
}

bool presets_save(const char *text, size_t size, Failure *failure)
{
    scoped_fd fd = open(PRESETS_TEMPORARY, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0 || !descriptor_write(fd, text, size) || rename(PRESETS_TEMPORARY, PRESETS_FILE) < 0)
        return failure_from_errno(failure, "cannot keep the variables for commands");
    return true;
}

static void environment_set(char ***environment, const char *name, const char *value)
{
    size_t length = strlen(name);
    char **variables = *environment;
    size_t index = 0;
    while (variables[index] &&
           !(strncmp(variables[index], name, length) == 0 && variables[index][length] == '='))
        index++;
    if (!variables[index]) {
        variables = *environment = allocated(reallocarray(variables, index + 2, sizeof(char *)));
        variables[index + 1] = NULL;
    }
    free(variables[index]);
    variables[index] = allocated(malloc(length + strlen(value) + 2));
    sprintf(variables[index], "%s=%s", name, value);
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
    scoped_file *presets = fopen(PRESETS_FILE, "re");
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
