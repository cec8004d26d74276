/* What the files that read instructions share. */
#pragma once

#include "images/dockerfile/dockerfile.h"
#include "images/dockerfile/lines.h"

struct Dockerfile {
    GPtrArray *instructions;
    char escape;
    GStrv arguments; /* as given for the build */
    GStrv globals;   /* the ARGs before FROM */
    unsigned from_index;
    char *base;
};

/* A plan in the making. */
typedef struct {
    const Dockerfile *dockerfile;
    ImageSettings *settings;
    GStrv declared;  /* the ARGs so far that have a value */
    GStrv variables; /* those under the environment, as they stood before this instruction */
    bool has_command;
    size_t expanded_bytes;
    Step *step; /* of the instruction at hand */
} Planner;

/* Expands a word with the planner's variables. */
char *planner_expand(Planner *planner, const char *word, GError **error);

typedef struct {
    const char *keyword;
    const char *const *flags; /* those supported, such as "--chown=", then NULL; may be NULL */
    /* Takes the instruction's arguments. It is NULL for an instruction that is refused. */
    bool (*apply)(Planner *planner, const char *arguments, GError **error);
    const char *advice; /* for one that is */
} Keyword;

/* NULL for a word that Docker does not know either. */
const Keyword *keyword_find(const char *word);

/* Takes a flag off the start of `*arguments`, if one is there. Free with g_free(). */
char *flag_take(const char **arguments, char escape);

/* The instructions that change settings. */
bool apply_arg(Planner *planner, const char *arguments, GError **error);
bool apply_env(Planner *planner, const char *arguments, GError **error);
bool apply_label(Planner *planner, const char *arguments, GError **error);
bool apply_expose(Planner *planner, const char *arguments, GError **error);
bool apply_user(Planner *planner, const char *arguments, GError **error);
bool apply_entrypoint(Planner *planner, const char *arguments, GError **error);
bool apply_cmd(Planner *planner, const char *arguments, GError **error);

/* Those that change the disk. */
bool apply_run(Planner *planner, const char *arguments, GError **error);
bool apply_copy(Planner *planner, const char *arguments, GError **error);
bool apply_workdir(Planner *planner, const char *arguments, GError **error);

/* A JSON array as it is, and anything else as a line for /bin/sh. */
GStrv command_words(const char *arguments);
