/* A Dockerfile is read in two passes. dockerfile_parse() checks all that needs no base image: the
 * keywords, their flags, and FROM with the ARGs before it. Once the base's settings are known,
 * dockerfile_plan() applies each instruction in turn. That expands its variables, changes the
 * settings, and makes a Step for the engine to carry out. */
#include "images/dockerfile/dockerfile.h"

#include <sys/stat.h>

#include "cow-store/base/text.h"
#include "images/dockerfile/lines.h"
#include "images/dockerfile/wildcard.h"
#include "images/dockerfile/words.h"

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

#define PLATFORM "linux/amd64"

enum {
    /* Settings are part of the record of every VM, and variables part of every RUN. */
    MAX_EXPANDED_BYTES = 192 * 1024,
    MAX_INSTRUCTIONS = 1000,
    MAX_ARGUMENT_BYTES = 64 * 1024,
};

struct Dockerfile {
    GPtrArray *instructions;
    char escape;
    GStrv arguments; /* as given for the build */
    GStrv globals;   /* the ARGs before FROM */
    unsigned from_index;
    char *base;
};

/* What an instruction reads and changes. */
typedef struct {
    const Dockerfile *dockerfile;
    ImageSettings *settings;
    GStrv declared;  /* the ARGs so far that have a value */
    GStrv variables; /* the ARGs and the ENVs over them, as before this instruction */
    bool has_command;
    size_t expanded_bytes;
    Step *step; /* of the instruction at hand */
} Planner;

/* Expands a word with the planner's variables. */
static char *planner_expand(Planner *planner, const char *word, GError **error)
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

/* Takes a flag off the start of `*arguments`, if one is there. Free with g_free(). */
static char *flag_take(const char **arguments, char escape)
{
    if (!g_str_has_prefix(*arguments, "--"))
        return NULL;
    char *flag = g_strndup(*arguments, word_length(*arguments, escape));
    for (*arguments += strlen(flag); g_ascii_isspace(**arguments);)
        ++*arguments;
    return flag;
}

/* A JSON array as it is, and anything else as a line for /bin/sh. */
static GStrv command_words(const char *arguments)
{
    return words_from_json(arguments)
               ?: g_strdupv((char *[]){"/bin/sh", "-c", (char *)arguments, NULL});
}

/* Instructions that change the settings */

static bool check_variable_name(const char *name, GError **error)
{
    return (*name && !strchr(name, '=')) ||
           fail(error, TINE_ERROR_INVALID, "'%.200s' cannot be the name of a variable", name);
}

static bool declare(Planner *planner, const char *word, GError **error)
{
    const Dockerfile *dockerfile = planner->dockerfile;
    g_auto(GStrv) pair = g_strsplit(word, "=", 2);
    g_autofree char *name = planner_expand(planner, pair[0], error);
    if (!name || !check_variable_name(name, error))
        return false;
    const char *value = g_environ_getenv(dockerfile->arguments, name);
    g_autofree char *fallback = NULL;
    if (!value && pair[1]) {
        value = fallback = planner_expand(planner, pair[1], error);
        if (!fallback)
            return false;
    }
    if (!value)
        value = g_environ_getenv(dockerfile->globals, name);
    if (value)
        planner->declared = g_environ_setenv(planner->declared, name, value, true);
    return true;
}

static bool apply_arg(Planner *planner, const char *arguments, GError **error)
{
    g_auto(GStrv) words = words_split(arguments, planner->dockerfile->escape);
    for (GStrv word = words; *word; word++)
        if (!declare(planner, *word, error))
            return false;
    return true;
}

typedef bool (*PairFunc)(ImageSettings *settings, const char *key, const char *value,
                         GError **error);

static bool take_pair(Planner *planner, const char *key_word, const char *value_word, PairFunc take,
                      GError **error)
{
    g_autofree char *key = planner_expand(planner, key_word, error);
    g_autofree char *value = key ? planner_expand(planner, value_word, error) : NULL;
    return value && take(planner->settings, key, value, error);
}

/* Either KEY=VALUE any number of times, or a key and then the rest of the line. */
static bool take_pairs(Planner *planner, const char *arguments, PairFunc take, GError **error)
{
    g_auto(GStrv) words = words_split(arguments, planner->dockerfile->escape);
    if (!strchr(words[0], '=') && words[1]) {
        g_autofree char *rest = g_strchug(g_strdup(arguments + strlen(words[0])));
        if (g_str_has_prefix(rest, "= "))
            return fail(error, TINE_ERROR_INVALID, "write KEY=VALUE with no space around the =");
        return take_pair(planner, words[0], rest, take, error);
    }
    for (GStrv word = words; *word; word++) {
        g_auto(GStrv) pair = g_strsplit(*word, "=", 2);
        if (!pair[1])
            return fail(error, TINE_ERROR_INVALID, "'%.200s' is not KEY=VALUE", *word);
        if (!take_pair(planner, pair[0], pair[1], take, error))
            return false;
    }
    return true;
}

static bool set_variable(ImageSettings *settings, const char *name, const char *value,
                         GError **error)
{
    if (!check_variable_name(name, error))
        return false;
    settings->environment = g_environ_setenv(settings->environment, name, value, true);
    return true;
}

static bool apply_env(Planner *planner, const char *arguments, GError **error)
{
    return take_pairs(planner, arguments, set_variable, error);
}

static bool set_label(ImageSettings *settings, const char *key, const char *value, GError **error)
{
    if (!*key)
        return fail(error, TINE_ERROR_INVALID, "a label needs a key");
    g_hash_table_replace(settings->labels, g_strdup(key), g_strdup(value));
    return true;
}

static bool apply_label(Planner *planner, const char *arguments, GError **error)
{
    return take_pairs(planner, arguments, set_label, error);
}

static bool is_port(const char *text)
{
    return g_ascii_string_to_unsigned(text, 10, 1, G_MAXUINT16, NULL, NULL);
}

/* A range stays one entry, such as 8000-8010/tcp. */
static bool expose(ImageSettings *settings, const char *word, GError **error)
{
    g_autofree char *lower = g_ascii_strdown(word, -1);
    g_auto(GStrv) parts = g_strsplit(lower, "/", 2);
    g_auto(GStrv) ends = g_strsplit(parts[0], "-", 2);
    const char *protocol = parts[1] ?: "tcp";
    if (!ends[0] || !is_port(ends[0]) || (ends[1] && !is_port(ends[1])) ||
        !g_strv_contains((const char *const[]){"tcp", "udp", "sctp", NULL}, protocol))
        return fail(error, TINE_ERROR_INVALID, "'%.200s' is not a port, such as 80 or 53/udp",
                    word);

    g_autofree char *port = g_strconcat(parts[0], "/", protocol, NULL);
    size_t count = 0;
    for (; settings->exposed_ports && settings->exposed_ports[count]; count++)
        if (g_str_equal(settings->exposed_ports[count], port))
            return true;
    settings->exposed_ports = g_renew(char *, settings->exposed_ports, count + 2);
    settings->exposed_ports[count] = g_steal_pointer(&port);
    settings->exposed_ports[count + 1] = NULL;
    return true;
}

static bool apply_expose(Planner *planner, const char *arguments, GError **error)
{
    g_autofree char *expanded = planner_expand(planner, arguments, error);
    if (!expanded)
        return false;
    g_auto(GStrv) words = words_split(expanded, planner->dockerfile->escape);
    for (GStrv word = words; *word; word++)
        if (!expose(planner->settings, *word, error))
            return false;
    return true;
}

static bool apply_user(Planner *planner, const char *arguments, GError **error)
{
    char *user = planner_expand(planner, arguments, error);
    if (!user)
        return false;
    g_free(planner->settings->user);
    planner->settings->user = user;
    return !strpbrk(user, " \t") ||
           fail(error, TINE_ERROR_INVALID, "USER takes one name or number, and perhaps :GROUP");
}

static bool apply_entrypoint(Planner *planner, const char *arguments, GError **error)
{
    ImageSettings *settings = planner->settings;
    g_strfreev(settings->entrypoint);
    settings->entrypoint = command_words(arguments);
    /* The base's command was meant for the base's entrypoint. */
    if (!planner->has_command)
        g_clear_pointer(&settings->command, g_strfreev);
    return true;
}

static bool apply_cmd(Planner *planner, const char *arguments, GError **error)
{
    g_strfreev(planner->settings->command);
    planner->settings->command = command_words(arguments);
    planner->has_command = true;
    return true;
}

/* Instructions that change the disk */

/* These reach RUN without an ARG. */
static const char *const proxy_names[] = {
    "HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "NO_PROXY", "ALL_PROXY",
    "http_proxy", "https_proxy", "ftp_proxy", "no_proxy", "all_proxy",
};

static char *path_from_directory(const Planner *planner, const char *path)
{
    g_autofree char *directory = path_join_clean("/", planner->settings->directory);
    return path_join_clean(directory, path);
}

static bool apply_run(Planner *planner, const char *arguments, GError **error)
{
    Step *step = planner->step;
    step->kind = STEP_RUN;
    step->words = command_words(arguments);
    step->path = path_from_directory(planner, ".");
    step->user = g_strdup(planner->settings->user);
    step->environment = g_strdupv(planner->variables);
    for (size_t i = 0; i < G_N_ELEMENTS(proxy_names); i++) {
        const char *value = g_environ_getenv(planner->dockerfile->arguments, proxy_names[i]);
        if (value && !g_environ_getenv(step->environment, proxy_names[i]))
            step->proxies = g_environ_setenv(step->proxies, proxy_names[i], value, true);
    }
    return step->words[0] || fail(error, TINE_ERROR_INVALID, "RUN needs a command");
}

static bool take_copy_flag(Planner *planner, const char *flag, GError **error)
{
    Step *step = planner->step;
    g_autofree char *value = planner_expand(planner, strchr(flag, '=') + 1, error);
    if (!value)
        return false;
    if (g_str_has_prefix(flag, "--chown=")) {
        g_free(step->user);
        step->user = g_steal_pointer(&value);
        return true;
    }
    guint64 mode;
    if (!g_ascii_string_to_unsigned(value, 8, 0, ALLPERMS, &mode, NULL))
        return fail(error, TINE_ERROR_INVALID, "--chmod takes an octal mode, such as 755");
    step->mode = (int)mode;
    return true;
}

static bool expand_paths(Planner *planner, GStrv paths, GError **error)
{
    for (GStrv path = paths; *path; path++) {
        char *expanded = planner_expand(planner, *path, error);
        if (!expanded)
            return false;
        g_free(*path);
        *path = expanded;
        if (!*expanded)
            return fail(error, TINE_ERROR_INVALID, "one of COPY's paths is empty");
    }
    return true;
}

static bool apply_copy(Planner *planner, const char *arguments, GError **error)
{
    Step *step = planner->step;
    char escape = planner->dockerfile->escape;
    step->kind = STEP_COPY;
    step->user = g_strdup("");
    for (;;) {
        g_autofree char *flag = flag_take(&arguments, escape);
        if (!flag)
            break;
        if (!take_copy_flag(planner, flag, error))
            return false;
    }
    step->words = words_from_json(arguments) ?: words_split(arguments, escape);
    unsigned count = g_strv_length(step->words);
    if (count < 2)
        return fail(error, TINE_ERROR_INVALID, "COPY needs a source and a destination");
    if (!expand_paths(planner, step->words, error))
        return false;

    g_autofree char *destination = g_steal_pointer(&step->words[count - 1]);
    step->path = path_from_directory(planner, destination);
    step->into_folder = g_regex_match_simple("(^|/)\\.{0,2}\\z", destination, G_REGEX_RAW, 0);
    return true;
}

static bool apply_workdir(Planner *planner, const char *arguments, GError **error)
{
    Step *step = planner->step;
    g_autofree char *path = planner_expand(planner, arguments, error);
    if (!path)
        return false;
    step->kind = STEP_COPY;
    step->words = g_new0(char *, 1);
    step->path = path_from_directory(planner, path);
    step->user = g_strdup(planner->settings->user);
    step->into_folder = true;
    g_free(planner->settings->directory);
    planner->settings->directory = g_strdup(step->path);
    return true;
}

/* The table of instructions */

typedef struct {
    const char *keyword;
    const char *const *flags; /* those supported, such as "--chown=", then NULL; may be NULL */
    /* Takes the instruction's arguments. It is NULL for an instruction that is refused. */
    bool (*apply)(Planner *planner, const char *arguments, GError **error);
    const char *advice; /* for an instruction that is refused */
} Keyword;

/* dockerfile_parse() has already read FROM. */
static bool apply_from(Planner *planner, const char *arguments, GError **error)
{
    return true;
}

static const Keyword keywords[] = {
    {"ARG", .apply = apply_arg},
    {"CMD", .apply = apply_cmd},
    {"COPY", (const char *const[]){"--chown=", "--chmod=", NULL}, .apply = apply_copy},
    {"ENTRYPOINT", .apply = apply_entrypoint},
    {"ENV", .apply = apply_env},
    {"EXPOSE", .apply = apply_expose},
    {"FROM", (const char *const[]){"--platform=", NULL}, .apply = apply_from},
    {"LABEL", .apply = apply_label},
    {"RUN", .apply = apply_run},
    {"USER", .apply = apply_user},
    {"WORKDIR", .apply = apply_workdir},
    {"ADD", .advice = "use COPY, and RUN to fetch or unpack"},
    {"HEALTHCHECK", .advice = "remove it"},
    {"MAINTAINER", .advice = "use LABEL"},
    {"ONBUILD", .advice = "put the instruction in the Dockerfile that builds on this one"},
    {"SHELL", .advice = "name the shell in the JSON form of RUN"},
    {"STOPSIGNAL", .advice = "remove it, since 'tine stop' sends SIGTERM"},
    {"VOLUME", .advice = "remove it, since a VM keeps its whole disk"},
};

/* NULL for a word that Docker does not know either. */
static const Keyword *keyword_find(const char *word)
{
    for (size_t i = 0; i < G_N_ELEMENTS(keywords); i++)
        if (g_str_equal(keywords[i].keyword, word))
            return &keywords[i];
    return NULL;
}

/* Parsing */

static const char *const platform_arguments[] = {
    ("BUILDPLATFORM=" PLATFORM),
    "BUILDOS=linux",
    "BUILDARCH=amd64",
    "BUILDVARIANT=",
    ("TARGETPLATFORM=" PLATFORM),
    "TARGETOS=linux",
    "TARGETARCH=amd64",
    "TARGETVARIANT=",
    NULL,
};

static bool check_flag(const Keyword *keyword, const char *flag, GError **error)
{
    for (const char *const *known = keyword->flags; known && *known; known++)
        if (g_str_has_prefix(flag, *known))
            return true;
    return fail(error, TINE_ERROR_INVALID, "%s %.*s is not supported", keyword->keyword,
                (int)strcspn(flag, "="), flag);
}

/* A here-document's lines would be taken for instructions. */
static bool has_here_document(const Instruction *instruction, char escape)
{
    if (!g_str_equal(instruction->keyword, "RUN") && !g_str_equal(instruction->keyword, "COPY"))
        return false;
    g_auto(GStrv) words = words_split(instruction->arguments, escape);
    for (GStrv word = words; *word; word++)
        if (strstr(*word, "<<") && g_regex_match_simple("^\\d*<<-?[\"']?[A-Za-z_]", *word, 0, 0))
            return true;
    return false;
}

static bool check_instruction(const Instruction *instruction, char escape, GError **error)
{
    const Keyword *keyword = keyword_find(instruction->keyword);
    if (!keyword) {
        g_autofree char *word =
            text_escape(instruction->keyword, strnlen(instruction->keyword, 64));
        return fail(error, TINE_ERROR_INVALID, "'%s' is not an instruction", word);
    }
    if (!keyword->apply)
        return fail(error, TINE_ERROR_INVALID, "%s is not supported; %s", keyword->keyword,
                    keyword->advice);
    const char *arguments = instruction->arguments;
    for (;;) {
        g_autofree char *flag = flag_take(&arguments, escape);
        if (!flag)
            break;
        if (!check_flag(keyword, flag, error))
            return false;
    }
    if (!*arguments)
        return fail(error, TINE_ERROR_INVALID, "%s needs arguments", keyword->keyword);
    return !has_here_document(instruction, escape) ||
           fail(error, TINE_ERROR_INVALID, "here-documents are not supported; COPY a file instead");
}

static bool read_from(Dockerfile *dockerfile, const char *arguments, GError **error)
{
    g_autofree char *flag = flag_take(&arguments, dockerfile->escape);
    g_autofree char *platform = word_expand(flag ? strchr(flag, '=') + 1 : PLATFORM,
                                            dockerfile->escape, dockerfile->globals, error);
    if (!platform)
        return false;
    if (!g_str_equal(platform, PLATFORM))
        return fail(error, TINE_ERROR_INVALID, "the only platform supported is " PLATFORM);

    g_auto(GStrv) words = words_split(arguments, dockerfile->escape);
    if (words[1] && (g_strv_length(words) != 3 || g_ascii_strcasecmp(words[1], "AS") != 0))
        return fail(error, TINE_ERROR_INVALID, "FROM takes one image, and perhaps AS and a name");
    dockerfile->base = word_expand(words[0], dockerfile->escape, dockerfile->globals, error);
    return dockerfile->base &&
           (*dockerfile->base || fail(error, TINE_ERROR_INVALID, "FROM's image is empty"));
}

static bool read_global(Dockerfile *dockerfile, const char *arguments, GError **error)
{
    g_auto(GStrv) before = g_strdupv(dockerfile->globals);
    Planner planner = {dockerfile, .declared = g_strdupv(before), .variables = before};
    bool applied = apply_arg(&planner, arguments, error);
    g_strfreev(dockerfile->globals);
    dockerfile->globals = planner.declared;
    return applied;
}

static bool read_instruction(Dockerfile *dockerfile, unsigned index, GError **error)
{
    const Instruction *instruction = dockerfile->instructions->pdata[index];
    if (index == MAX_INSTRUCTIONS)
        return fail(error, TINE_ERROR_INVALID, "a Dockerfile can have %d instructions at most",
                    MAX_INSTRUCTIONS);
    if (!check_instruction(instruction, dockerfile->escape, error))
        return false;
    bool is_from = g_str_equal(instruction->keyword, "FROM");
    if (dockerfile->base)
        return !is_from ||
               fail(error, TINE_ERROR_INVALID,
                    "a second FROM is not supported; build each stage as an image of its own");
    if (is_from) {
        dockerfile->from_index = index;
        return read_from(dockerfile, instruction->arguments, error);
    }
    if (!g_str_equal(instruction->keyword, "ARG"))
        return fail(error, TINE_ERROR_INVALID, "only ARG can come before FROM");
    return read_global(dockerfile, instruction->arguments, error);
}

Dockerfile *dockerfile_parse(const void *text, size_t size, GStrv arguments, GError **error)
{
    g_autofree char *joined = arguments ? g_strjoinv(" ", arguments) : NULL;
    if (joined && strlen(joined) > MAX_ARGUMENT_BYTES) {
        fail(error, TINE_ERROR_INVALID, "the values for ARG come to more than 64 KiB");
        return NULL;
    }
    g_autoptr(Dockerfile) dockerfile = g_new0(Dockerfile, 1);
    dockerfile->arguments = g_strdupv(arguments);
    dockerfile->globals = g_strdupv((GStrv)platform_arguments);
    dockerfile->instructions = lines_read_instructions(text, size, &dockerfile->escape, error);
    if (!dockerfile->instructions)
        return NULL;
    for (unsigned i = 0; i < dockerfile->instructions->len; i++) {
        if (!read_instruction(dockerfile, i, error)) {
            fail_on_line(error, ((const Instruction *)dockerfile->instructions->pdata[i])->line);
            return NULL;
        }
    }
    if (!dockerfile->base) {
        fail(error, TINE_ERROR_INVALID, "the Dockerfile has no FROM");
        return NULL;
    }
    return g_steal_pointer(&dockerfile);
}

void dockerfile_free(Dockerfile *dockerfile)
{
    g_clear_pointer(&dockerfile->instructions, g_ptr_array_unref);
    g_strfreev(dockerfile->arguments);
    g_strfreev(dockerfile->globals);
    g_free(dockerfile->base);
    g_free(dockerfile);
}

const char *dockerfile_base(const Dockerfile *dockerfile, unsigned *line)
{
    *line = ((const Instruction *)dockerfile->instructions->pdata[dockerfile->from_index])->line;
    return dockerfile->base;
}

/* Planning */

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
