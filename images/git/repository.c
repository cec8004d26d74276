/* The commands here only read, so they run no hook or filter. That leaves two ways for a config to
 * start a program, the file monitor and the fetching of a missing object, and both are turned off.
 * Git checks who owns a repository only when it searches for one, so each is named to it. */
#include "images/git/repository.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "images/programs/program.h"

/* Git's stdin, stdout and stderr. Files in memory cannot fill up as pipes do. */
typedef struct {
    int input, output, errors;
} Streams;

static void streams_clear(Streams *streams)
{
    fd_clear(&streams->input);
    fd_clear(&streams->output);
    fd_clear(&streams->errors);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Streams, streams_clear)

static bool streams_open(Streams *streams, const GString *input, GError **error)
{
    *streams = (Streams){memfd_create("git", MFD_CLOEXEC), memfd_create("git", MFD_CLOEXEC),
                         memfd_create("git", MFD_CLOEXEC)};
    return (streams->input >= 0 && streams->output >= 0 && streams->errors >= 0 &&
            (!input || file_write_at(streams->input, input->str, input->len, 0))) ||
           fail_errno(error, "cannot run git");
}

static GStrv stream_read_words(int fd, GError **error)
{
    size_t size = (size_t)MAX(lseek(fd, 0, SEEK_END), 0);
    g_autofree char *text = g_malloc0(size + 1);
    if (!file_read_at(fd, text, size, 0)) {
        fail_errno(error, "cannot read git's output");
        return NULL;
    }
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    for (const char *word = text; word < text + size; word += strlen(word) + 1)
        g_strv_builder_add(words, word);
    return g_strv_builder_end(words);
}

/* In a hook, git's variables would point at another repository or index. */
static GStrv environment_for(const Repository *repository)
{
    g_auto(GStrv) own = g_get_environ();
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    for (char **each = own; *each; each++)
        if (!g_str_has_prefix(*each, "GIT_") || g_str_has_prefix(*each, "GIT_CONFIG_"))
            g_strv_builder_add(builder, *each);
    g_strv_builder_add_many(builder, "GIT_ALLOW_PROTOCOL=", "GIT_NO_LAZY_FETCH=1", NULL);
    GStrv environment = g_environ_setenv(g_strv_builder_end(builder), "LC_ALL", "C", true);
    if (!repository)
        return environment;
    environment = g_environ_setenv(environment, "GIT_DIR", repository->git_directory, true);
    return g_environ_setenv(environment, "GIT_WORK_TREE", repository->work_tree, true);
}

static bool spawn(const Repository *repository, const char *const *arguments,
                  const Streams *streams, int *status, GError **error)
{
    g_autofree char *program = program_find("git", "git", error);
    if (!program)
        return false;
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, program, "-c", "core.fsmonitor=", NULL);
    if (repository && repository->skips_global_excludes)
        g_strv_builder_add_many(builder, "-c", "core.excludesFile=/dev/null", NULL);
    g_strv_builder_addv(builder, (const char **)arguments);
    g_auto(GStrv) argv = g_strv_builder_end(builder);
    g_auto(GStrv) environment = environment_for(repository);

    GPid pid;
    g_autoptr(GError) failure = NULL;
    if (!g_spawn_async_with_fds(repository ? repository->work_tree : "/", argv, environment,
                                G_SPAWN_DO_NOT_REAP_CHILD, NULL, NULL, &pid, streams->input,
                                streams->output, streams->errors, &failure))
        return fail(error, TINE_ERROR_FAILED, "cannot run git: %s", failure->message);
    return TEMP_FAILURE_RETRY(waitpid(pid, status, 0)) == pid ||
           fail_errno(error, "cannot wait for git");
}

/* A status of 1 means "none". Git only warns of rules that it cannot read, and would then call
 * their files not ignored. */
static bool check_end(int status, const char *errors, GError **error)
{
    bool succeeded = WIFEXITED(status) && WEXITSTATUS(status) <= 1;
    g_autoptr(GRegex) serious =
        g_regex_new(succeeded ? "unable to access '.*(\\.gitignore|exclude)': Permission denied"
                              : "^(fatal|error): \\K.*",
                    G_REGEX_RAW | G_REGEX_MULTILINE, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    if (!g_regex_match(serious, errors, 0, &match))
        return succeeded || fail(error, TINE_ERROR_FAILED, "git failed, and gave no reason");
    g_autofree char *reason = g_match_info_fetch(match, 0);
    return fail(error, TINE_ERROR_INVALID, "git says: %s", reason);
}

GStrv repository_run(const Repository *repository, const char *const *arguments,
                     const GString *input, GError **error)
{
    g_auto(Streams) streams;
    int status = 0;
    if (!streams_open(&streams, input, error) ||
        !spawn(repository, arguments, &streams, &status, error))
        return NULL;
    g_auto(GStrv) errors = stream_read_words(streams.errors, error);
    return errors && check_end(status, *errors ?: "", error)
               ? stream_read_words(streams.output, error)
               : NULL;
}

bool repository_find(const char *work_tree, Repository **found, GError **error)
{
    *found = NULL;
    g_autofree char *path = g_build_filename(work_tree, ".git", NULL);
    if (access(path, F_OK) < 0)
        return true;
    if (access(path, R_OK) < 0)
        return fail_errno(error, "cannot read %s", path);
    /* Git too passes over a `.git` that is no repository. */
    g_auto(GStrv) lines = repository_run(
        NULL, (const char *[]){"rev-parse", "--resolve-git-dir", path, NULL}, NULL, NULL);
    if (!lines || !*lines)
        return program_check("git", "git", error);
    Repository repository = {.work_tree = g_strdup(work_tree),
                             .git_directory = g_strndup(*lines, strlen(*lines) - 1)};
    *found = g_memdup2(&repository, sizeof repository);
    return true;
}

static bool populate(const char *directory, const char *excludes, GError **error)
{
    for (const char **name = (const char *[]){"info", "objects", "refs", "empty", NULL}; *name;
         name++) {
        g_autofree char *path = g_build_filename(directory, *name, NULL);
        if (!directory_make(path, 0700, error))
            return false;
    }
    static const char head[] = "ref: refs/heads/main\n";
    g_autofree char *head_path = g_build_filename(directory, "HEAD", NULL);
    g_autofree char *excludes_path = g_build_filename(directory, "info/exclude", NULL);
    return file_save(head_path, head, strlen(head), error) &&
           file_save(excludes_path, excludes, strlen(excludes), error);
}

Repository *repository_new_temporary(const char *work_tree, const char *excludes, GError **error)
{
    g_autoptr(Repository) repository = g_new0(Repository, 1);
    char *directory = repository->git_directory =
        g_canonicalize_filename("tine-git-XXXXXX", g_get_tmp_dir());
    repository->is_temporary = g_mkdtemp(directory) != NULL;
    if (!repository->is_temporary) {
        fail_errno(error, "cannot make a folder in %s", g_get_tmp_dir());
        return NULL;
    }
    repository->work_tree =
        work_tree ? g_strdup(work_tree) : g_build_filename(directory, "empty", NULL);
    return populate(directory, excludes, error) ? g_steal_pointer(&repository) : NULL;
}

void repository_free(Repository *repository)
{
    if (repository->is_temporary)
        path_remove(repository->git_directory, NULL);
    g_free(repository->work_tree);
    g_free(repository->git_directory);
    g_free(repository);
}

static GHashTable *run_for_paths(const Repository *repository, const char *const *arguments,
                                 const GString *input, GError **error)
{
    g_auto(GStrv) words = repository_run(repository, arguments, input, error);
    if (!words)
        return NULL;
    GHashTable *paths = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (char **word = words; *word; word++)
        g_hash_table_add(paths, g_strdup(*word + (g_str_has_prefix(*word, "./") ? 2 : 0)));
    return paths;
}

GHashTable *repository_list_tracked(const Repository *repository, GError **error)
{
    return run_for_paths(repository, (const char *[]){"ls-files", "-z", NULL}, NULL, error);
}

GHashTable *repository_find_ignored(const Repository *repository, const GPtrArray *paths,
                                    GError **error)
{
    /* Without the dot, a colon at the start would be taken for an option of the path. */
    g_autoptr(GString) input = g_string_new(NULL);
    for (size_t i = 0; i < paths->len; i++) {
        g_string_append_printf(input, "./%s", (const char *)paths->pdata[i]);
        g_string_append_c(input, '\0');
    }
    const char *arguments[] = {"check-ignore", "--no-index", "--stdin", "-z", NULL};
    return run_for_paths(repository, arguments, input, error);
}
