#include "images/import/pull.h"

#include <unistd.h>

#include "cow-store/base/file.h"
#include "images/programs/program.h"
#include "images/programs/tool.h"

#define LOGINS_FILE "auth.json"

char *pull_load_logins(void)
{
    const char *runtime = g_getenv("XDG_RUNTIME_DIR"), *docker = g_getenv("DOCKER_CONFIG");
    g_autofree char *own = runtime ? g_build_filename(runtime, "containers/auth.json", NULL)
                                   : g_strdup_printf("/run/containers/%u/auth.json", getuid());
    g_autofree char *persistent =
        g_build_filename(g_get_user_config_dir(), "containers/auth.json", NULL);
    g_autofree char *dockers =
        docker ? g_build_filename(docker, "config.json", NULL)
               : g_build_filename(g_get_home_dir(), ".docker/config.json", NULL);
    const char *paths[] = {g_getenv("REGISTRY_AUTH_FILE") ?: own, persistent, dockers};
    char *logins = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(paths) && !logins; i++)
        logins = file_load(paths[i], NULL, NULL);
    return logins ?: g_strdup("{}");
}

/* skopeo's last line is `time="..." level=fatal msg="..."`. */
static void note_cause(const char *line, void *cause)
{
    const char *marker = "level=fatal msg=\"";
    const char *start = strstr(line, marker);
    if (!start)
        return;
    start += strlen(marker);
    g_autofree char *quoted = g_strndup(start, strlen(start) - g_str_has_suffix(start, "\""));
    g_free(*(char **)cause);
    *(char **)cause = g_strcompress(quoted);
}

bool pull_run(const Pull *pull, const char *layout, Task *task, GError **error)
{
    if (!program_check("skopeo", "skopeo", error) ||
        !file_save(LOGINS_FILE, pull->logins, strlen(pull->logins), error))
        return false;
    bool loopback = g_regex_match_simple("^(localhost|127(\\.\\d+){3}|\\[::1\\])(:\\d+)?/",
                                         pull->reference, G_REGEX_RAW, 0);
    g_autofree char *from = g_strconcat("docker://", pull->reference, NULL);
    g_autofree char *to = g_strconcat("oci:", layout, ":image", NULL);
    g_autofree char *cause = NULL;
    Tool tool = {
        .name = "skopeo",
        .argv =
            (const char *[]){"skopeo", "--tmpdir=.", "--override-os=linux", "--override-arch=amd64",
                             "copy", "--quiet", "--remove-signatures", ("--authfile=" LOGINS_FILE),
                             from, to, pull->insecure || loopback ? "--src-tls-verify=false" : NULL,
                             NULL},
        .on_line = note_cause,
        .data = &cause,
    };
    task_report(task, "Pulling the image", 0, 0);
    bool pulled = tool_run(&tool, task, error);
    unlink(LOGINS_FILE);
    if (pulled || !cause)
        return pulled;
    g_clear_error(error);
    return fail(error, TINE_ERROR_FAILED, "skopeo failed: %s", cause);
}
