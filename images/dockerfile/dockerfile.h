/* A Dockerfile, and the plan that it makes for one base image and one set of arguments. No I/O.
 * Errors name the line. docs/images.md has the language. */
#pragma once

#include "cow-store/base/error.h"

typedef struct Dockerfile Dockerfile;

/* Refuses whatever is not supported. `arguments` are NAME=VALUE, and may be NULL. */
Dockerfile *dockerfile_parse(const void *text, size_t size, GStrv arguments, GError **error);
void dockerfile_free(Dockerfile *dockerfile);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Dockerfile, dockerfile_free)

/* The image that FROM names. Sets `*line` to where it does. */
const char *dockerfile_base(const Dockerfile *dockerfile, unsigned *line);

/* What an image says about its programs, as record.Config does. A list may be NULL. */
typedef struct {
    GStrv environment;
    char *directory;
    char *user;
    GStrv entrypoint;
    GStrv command;
    GStrv exposed_ports;
    GHashTable *labels;
} ImageSettings;

/* Nothing set. Its strings are empty. */
ImageSettings image_settings_new(void);
void image_settings_clear(ImageSettings *settings);

typedef enum {
    STEP_SETTING, /* leaves the disk as it is */
    STEP_RUN,
    STEP_COPY, /* WORKDIR is a copy of nothing, which makes its folder */
} StepKind;

typedef struct {
    StepKind kind;
    unsigned line;
    char *text;  /* the instruction as it was written, on one line */
    char *path;  /* absolute: where RUN starts, or where COPY goes */
    char *user;  /* who runs it, or owns what is copied */
    GStrv words; /* the command, or the sources */

    GStrv environment; /* of RUN */
    GStrv proxies;     /* more variables for RUN, on which its result is taken not to depend */

    bool into_folder; /* COPY's destination is written as a folder */
    int mode;         /* for all that is copied, or -1 */
} Step;

typedef struct {
    GPtrArray *steps; /* one for each instruction from FROM on */
    ImageSettings settings;
} Plan;

/* Takes over `base`, the settings of the image after FROM. */
Plan *dockerfile_plan(const Dockerfile *dockerfile, ImageSettings base, GError **error);
void plan_free(Plan *plan);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Plan, plan_free)

/* Text that differs between two steps unless they do the same to a disk, given the same sources.
 * Free with g_free(). */
char *step_identify(const Step *step);
