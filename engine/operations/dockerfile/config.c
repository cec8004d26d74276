#include "engine/operations/dockerfile/config.h"

static GStrv list_copy(char *const *texts, size_t count)
{
    GStrv list = g_new0(char *, count + 1);
    for (size_t i = 0; i < count; i++)
        list[i] = g_strdup(texts[i]);
    return list;
}

ImageSettings image_settings_from_record(const Record__Config *config)
{
    ImageSettings settings = image_settings_new();
    if (!config)
        return settings;
    g_free(settings.directory);
    g_free(settings.user);
    settings.environment = list_copy(config->environment, config->n_environment);
    settings.directory = g_strdup(config->directory);
    settings.user = g_strdup(config->user);
    settings.entrypoint = list_copy(config->entrypoint, config->n_entrypoint);
    settings.command = list_copy(config->command, config->n_command);
    settings.exposed_ports = list_copy(config->exposed_ports, config->n_exposed_ports);
    for (size_t i = 0; i < config->n_labels; i++)
        g_hash_table_replace(settings.labels, g_strdup(config->labels[i]->key),
                             g_strdup(config->labels[i]->value));
    return settings;
}

static char **list_lend(GStrv list, size_t *count)
{
    *count = list ? g_strv_length(list) : 0;
    return list;
}

Record__Config image_settings_to_record(const ImageSettings *settings, GPtrArray *labels)
{
    Record__Config config = RECORD__CONFIG__INIT;
    config.environment = list_lend(settings->environment, &config.n_environment);
    config.directory = settings->directory;
    config.user = settings->user;
    config.entrypoint = list_lend(settings->entrypoint, &config.n_entrypoint);
    config.command = list_lend(settings->command, &config.n_command);
    config.exposed_ports = list_lend(settings->exposed_ports, &config.n_exposed_ports);
    config.labels = (Record__Label **)labels->pdata;
    config.n_labels = labels->len;
    return config;
}
