#include "images/dockerfile/planner.h"
#include "images/dockerfile/words.h"

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

enum {
    /* Settings are part of the record of every VM, and variables part of every RUN. */
    MAX_EXPANDED_BYTES = 192 * 1024
};

ImageSettings image_settings_new(void)
{
    return (ImageSettings){
        .directory = g_strdup(""),
        .user = g_strdup(""),
        .labels = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
    };
}

void image_settings_clear(ImageSettings *settings)
{
    g_strfreev(settings->environment);
    g_free(settings->directory);
    g_free(settings->user);
    g_strfreev(settings->entrypoint);
    g_strfreev(settings->command);
    g_strfreev(settings->exposed_ports);
    g_hash_table_unref(settings->labels);
}

/* Sets each NAME=VALUE of `added`, which may be NULL, in `variables`, and returns that. */
static GStrv variables_merge(GStrv variables, GStrv added)
{
    for (; added && *added; added++) {
        g_auto(GStrv) pair = g_strsplit(*added, "=", 2);
        if (pair[0] && pair[1])
            variables = g_environ_setenv(variables, pair[0], pair[1], true);
    }
    return variables;
}

char *planner_expand(Planner *planner, const char *word, GError **error)
{
    g_autofree char *expanded =
        word_expand(word, planner->dockerfile->escape, planner->variables, error);
    if (!expanded)
        return NULL;
    planner->expanded_bytes += strlen(expanded) + sizeof(char *);
    if (planner->expanded_bytes <= MAX_EXPANDED_BYTES)
        return g_steal_pointer(&expanded);
    fail(error, TINE_ERROR_INVALID, "the Dockerfile's names and values come to more than 192 KiB");
    return NULL;
}

static void step_free(void *data)
{
    Step *step = data;
    g_free(step->text);
    g_free(step->path);
    g_free(step->user);
    g_strfreev(step->words);
    g_strfreev(step->environment);
    g_strfreev(step->proxies);
    g_free(step);
}

static bool plan_add(Plan *plan, Planner *planner, const Instruction *instruction, GError **error)
{
    planner->step = g_new(Step, 1);
    *planner->step = (Step){
        .line = instruction->line,
        .text = g_strconcat(instruction->keyword, " ", instruction->arguments, NULL),
        .mode = -1,
    };
    g_ptr_array_add(plan->steps, planner->step);
    g_auto(GStrv) variables =
        variables_merge(g_strdupv(planner->declared), plan->settings.environment);
    planner->variables = variables;
    return keyword_find(instruction->keyword)->apply(planner, instruction->arguments, error) ||
           fail_on_line(error, instruction->line);
}

Plan *dockerfile_plan(const Dockerfile *dockerfile, ImageSettings base, GError **error)
{
    g_autoptr(Plan) plan = g_new(Plan, 1);
    base.environment = g_environ_setenv(base.environment, "PATH", DEFAULT_PATH, false);
    *plan = (Plan){g_ptr_array_new_with_free_func(step_free), base};
    Planner planner = {.dockerfile = dockerfile, .settings = &plan->settings};
    bool planned = true;
    for (unsigned i = dockerfile->from_index; planned && i < dockerfile->instructions->len; i++)
        planned = plan_add(plan, &planner, dockerfile->instructions->pdata[i], error);
    g_strfreev(planner.declared);
    return planned ? g_steal_pointer(&plan) : NULL;
}

void plan_free(Plan *plan)
{
    g_ptr_array_unref(plan->steps);
    image_settings_clear(&plan->settings);
    g_free(plan);
}

static void add_texts(GString *identity, const char *const *texts)
{
    for (; texts && *texts; texts++)
        g_string_append_printf(identity, "%zu:%s", strlen(*texts), *texts);
    g_string_append_c(identity, '\n');
}

char *step_identify(const Step *step)
{
    GString *identity = g_string_new(NULL);
    g_string_printf(identity, "%s %d %d\n", step->kind == STEP_RUN ? "run" : "copy",
                    step->into_folder, step->mode);
    add_texts(identity, (const char *const[]){step->path, step->user, NULL});
    add_texts(identity, (const char *const *)step->words);
    add_texts(identity, (const char *const *)step->environment);
    return g_string_free(identity, false);
}
