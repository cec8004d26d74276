/* What can be told of a Dockerfile without its base image. */
#include "images/dockerfile/planner.h"
#include "images/dockerfile/words.h"

#define PLATFORM "linux/amd64"

enum {
    MAX_INSTRUCTIONS = 1000,
    MAX_ARGUMENT_BYTES = 64 * 1024,
};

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

/* It has been read by the time there is a plan. */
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

const Keyword *keyword_find(const char *word)
{
    for (size_t i = 0; i < G_N_ELEMENTS(keywords); i++)
        if (g_str_equal(keywords[i].keyword, word))
            return &keywords[i];
    return NULL;
}

char *flag_take(const char **arguments, char escape)
{
    if (!g_str_has_prefix(*arguments, "--"))
        return NULL;
    char *flag = g_strndup(*arguments, word_length(*arguments, escape));
    for (*arguments += strlen(flag); g_ascii_isspace(**arguments);)
        ++*arguments;
    return flag;
}

static bool check_flag(const Keyword *keyword, const char *flag, GError **error)
{
    for (const char *const *known = keyword->flags; known && *known; known++)
        if (g_str_has_prefix(flag, *known))
            return true;
    return fail(error, TINE_ERROR_INVALID, "%s %.*s is not supported", keyword->keyword,
                (int)strcspn(flag, "="), flag);
}

/* The lines of one would be taken for instructions. */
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
            g_utf8_make_valid(instruction->keyword, (gssize)strnlen(instruction->keyword, 64));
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
