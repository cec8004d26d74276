/* A verb's description, and one command line read against it. Nothing here does I/O. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "cow-store/base/error.h"

enum {
    EXIT_USAGE = 2,
    EXIT_TIMED_OUT = 124,
    EXIT_OWN_FAILURE = 125, /* in place of 1, which could be the guest's status */
};

typedef struct {
    const char *name;
    char letter;       /* 0 for none */
    const char *value; /* what help calls it; NULL for a flag */
    const char *help;
    /* Checks the value before the verb runs, and gives invocation_number() its result. */
    bool (*parse)(const char *text, uint64_t *number, GError **error);
} Option;

extern const Option option_json;

/* For Command.options. */
#define OPTIONS(...) ((const Option *const[]){__VA_ARGS__, NULL})
#define OPTION(...) (&(const Option){.name = __VA_ARGS__})
#define OPTION_LABEL(text) OPTION("label", 'l', "K=V", text, pair_check)

typedef struct Invocation Invocation;

typedef struct {
    const char *name; /* one word or two */
    const char *arguments;
    const char *summary;
    const char *example;
    const Option *const *options;
    size_t least_arguments;
    size_t most_arguments;
    bool takes_program; /* options end at the second argument, which starts a guest's command */
    bool passes_status; /* it exits with the status of a guest's process */
    bool (*run)(Invocation *invocation, GError **error);
} Command;

/* `spelling` is "--name" or "-n". NULL if the verb has no such option. */
const Option *command_find_option(const Command *command, const char *spelling);

struct Invocation {
    const Command *command;
    char **argv;      /* as it was given */
    char **arguments; /* ends with NULL */
    size_t count;
    size_t before_dashes; /* how many of them precede "--"; without that, all */
    bool wants_help;
    int status; /* to exit with; a verb that fails may leave it 0 */

    GArray *given;
    GPtrArray *owned;
};

/* `argv[0]` is skipped, and the rest must outlive the invocation. Clear it even after a failure. */
bool invocation_parse(Invocation *invocation, const Command *command, char **argv, GError **error);
void invocation_clear(Invocation *invocation);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Invocation, invocation_clear)

/* Marks the error that is already set as a usage error, and returns false. */
bool invocation_reject(Invocation *invocation, GError **error);

/* The same, with a new error. */
bool invocation_misuse(Invocation *invocation, GError **error, const char *format, ...)
    G_GNUC_PRINTF(3, 4);

/* Options, by their long name. The last one given counts, and an absent one reads as "" or 0, which
 * is what a request takes for its default. */
bool invocation_has(const Invocation *invocation, const char *option);
char *invocation_text(const Invocation *invocation, const char *option);
uint64_t invocation_number(const Invocation *invocation, const char *option);

/* Every value given to `option`, in order. The invocation owns the array. */
char **invocation_texts(Invocation *invocation, const char *option, size_t *count);

/* Sets an entry in a request's map of strings. The invocation owns the memory. */
void invocation_put(Invocation *invocation, ProtobufCMessage *request, const char *field,
                    const char *key, const char *value);

/* The same for each K=V given to `option`. A lone K takes its value from the environment. */
void invocation_put_pairs(Invocation *invocation, ProtobufCMessage *request, const char *field,
                          const char *option);

/* An Option.parse for K=V. */
bool pair_check(const char *text, uint64_t *number, GError **error);
