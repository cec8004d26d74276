/* libgit2 makes the hunks, or the binary delta. It knows nothing of a buffer's mode, so the header
 * above them is ours. */
#include "engine/operations/compare/patch.h"

#include <git2.h>
#include <string.h>

#include "snapshot/name.h"

enum {
    MAX_FILE_BYTES = 64 << 20
};

/* One side of a change. A mode of 0 is no file. */
typedef struct {
    git_filemode_t mode;
    GBytes *content;
} Blob;

static void blob_clear(Blob *blob)
{
    g_clear_pointer(&blob->content, g_bytes_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Blob, blob_clear)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_patch, git_patch_free)
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(git_buf, git_buf_dispose)

static git_filemode_t mode_of(const ListedFile *file)
{
    if (file && file->link_target)
        return GIT_FILEMODE_LINK;
    if (!file || file->type != AGENT__FILE_TYPE__FILE_TYPE_FILE)
        return GIT_FILEMODE_UNREADABLE;
    return file->mode & 0100 ? GIT_FILEMODE_BLOB_EXECUTABLE : GIT_FILEMODE_BLOB;
}

static bool blob_load(Blob *blob, const Scene *scene, const ListedFile *file, GError **error)
{
    if (!blob->mode)
        return true;
    if (file->link_target) {
        blob->content = g_bytes_new(file->link_target, strlen(file->link_target));
        return true;
    }
    if (file->size_bytes > MAX_FILE_BYTES) {
        g_autofree char *quoted = name_quote(file->path);
        return fail(error, TINE_ERROR_EXHAUSTED,
                    "%s has over 64 MiB, too much for a patch; 'tine cp' can fetch it", quoted);
    }
    void *content = g_malloc(file->size_bytes + 1);
    blob->content = g_bytes_new_take(content, file->size_bytes);
    return scene_read(scene, file, content, file->size_bytes, 0, error);
}

static size_t blob_size(const Blob *blob)
{
    return blob->content ? g_bytes_get_size(blob->content) : 0;
}

static const void *blob_data(const Blob *blob)
{
    return blob_size(blob) ? g_bytes_get_data(blob->content, NULL) : "";
}

static void append_id(GString *patch, const Blob *blob)
{
    git_oid id = {0};
    if (blob->mode)
        git_odb_hash(&id, blob_data(blob), blob_size(blob), GIT_OBJECT_BLOB);
    g_string_append(patch, git_oid_tostr_s(&id));
}

/* In C's quotes unless it is plain, so that no name can forge a line or reach a terminal. */
static char *quote_path(char side, const char *path)
{
    g_autoptr(GString) escaped = g_string_new(NULL);
    for (const char *each = path; *each; each++)
        if (g_ascii_isprint(*each) && *each != '"' && *each != '\\')
            g_string_append_c(escaped, *each);
        else
            g_string_append_printf(escaped, "\\%03o", (unsigned char)*each);
    bool plain = escaped->len == strlen(path) && !strchr(path, ' ');
    return g_strdup_printf(plain ? "%c/%s" : "\"%c/%s\"", side, escaped->str);
}

static void append_modes(GString *patch, const Blob *before, const Blob *after)
{
    if (!before->mode)
        g_string_append_printf(patch, "new file mode %o\n", after->mode);
    else if (!after->mode)
        g_string_append_printf(patch, "deleted file mode %o\n", before->mode);
    else if (before->mode != after->mode)
        g_string_append_printf(patch, "old mode %o\nnew mode %o\n", before->mode, after->mode);
}

static bool compare_blobs(git_buf *text, const Blob *before, const Blob *after, GError **error)
{
    static gsize started;
    if (g_once_init_enter(&started)) {
        git_libgit2_init();
        g_once_init_leave(&started, 1);
    }
    git_diff_options options;
    git_diff_options_init(&options, GIT_DIFF_OPTIONS_VERSION);
    options.flags = GIT_DIFF_SHOW_BINARY;
    g_autoptr(git_patch) patch = NULL;
    if (git_patch_from_buffers(&patch, blob_data(before), blob_size(before), NULL, blob_data(after),
                               blob_size(after), NULL, &options) == 0 &&
        git_patch_to_buf(text, patch) == 0)
        return true;
    const git_error *cause = git_error_last();
    return fail(error, TINE_ERROR_FAILED, "libgit2 failed: %s", cause ? cause->message : "");
}

/* What follows libgit2's own header, which has no text of the guest's. */
static const char *find_body(const git_buf *text)
{
    const char *line = text->size ? text->ptr : "";
    while (*line && !g_str_has_prefix(line, "@@ ") && !g_str_has_prefix(line, "GIT binary patch")) {
        line += strcspn(line, "\n");
        line += *line == '\n';
    }
    return *line ? line : NULL;
}

static bool append_change(GString *patch, const char *path, const Blob *before, const Blob *after,
                          GError **error)
{
    g_auto(git_buf) text = GIT_BUF_INIT;
    if (!compare_blobs(&text, before, after, error))
        return false;
    const char *body = find_body(&text);
    if (!body && before->mode == after->mode)
        return true;

    g_autofree char *old_name = quote_path('a', path);
    g_autofree char *new_name = quote_path('b', path);
    g_string_append_printf(patch, "diff --git %s %s\n", old_name, new_name);
    append_modes(patch, before, after);
    if (!body)
        return true;
    g_string_append(patch, "index ");
    append_id(patch, before);
    g_string_append(patch, "..");
    append_id(patch, after);
    if (before->mode == after->mode)
        g_string_append_printf(patch, " %o", after->mode);
    g_string_append_c(patch, '\n');
    if (*body == '@')
        g_string_append_printf(patch, "--- %s\n+++ %s\n", before->mode ? old_name : "/dev/null",
                               after->mode ? new_name : "/dev/null");
    g_string_append_len(patch, body, text.ptr + text.size - body);
    return true;
}

static bool is_gits_own(const char *path)
{
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    for (char **name = names; *name; name++)
        if (g_ascii_strcasecmp(*name, ".git") == 0)
            return true;
    return false;
}

bool patch_takes(const ListedFile *file)
{
    return mode_of(file) && !is_gits_own(file->path);
}

bool patch_append(GString *patch, const Scene *before, const Scene *after, const Change *change,
                  const char *folder, GError **error)
{
    const ListedFile *file = change->after ?: change->before;
    const char *path = path_below(file->path, folder);
    if (!path || !*path || is_gits_own(path))
        return true;

    g_auto(Blob) old = {.mode = mode_of(change->before)};
    g_auto(Blob) new = {.mode = mode_of(change->after)};
    bool was_link = old.mode == GIT_FILEMODE_LINK, is_link = new.mode == GIT_FILEMODE_LINK;
    bool same_content = old.mode && new.mode && !was_link && !is_link && !change->content_differs;
    if (!same_content && (!blob_load(&old, before, change->before, error) ||
                          !blob_load(&new, after, change->after, error)))
        return false;
    if (!old.mode || !new.mode || was_link == is_link)
        return append_change(patch, path, &old, &new, error);
    return append_change(patch, path, &old, &(Blob){0}, error) &&
           append_change(patch, path, &(Blob){0}, &new, error);
}
