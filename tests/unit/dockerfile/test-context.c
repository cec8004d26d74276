/* Contexts come from GNU tar here, as they might from any client. */
#include <fcntl.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "engine/operations/images/dockerfile/context.h"

#define TREE \
    "mkdir -p d/e; printf 1 >a.txt; printf 22 >b.txt; printf 333 >d/e/é; ln b.txt d/hard;" \
    "ln -s /etc/passwd host; ln -s ../../../a.txt d/up; ln -s /d/e deep; ln -s loop loop;"
#define PACK "tar --format=pax --xattrs --sort=name -cf ../tar ."
#define SET_ON_LINKED(name, value) \
    "python3 -c 'import os; os.setxattr(\"b.txt\", \"user." name "\", b\"" value "\")'"

/* Runs `script` in an empty folder, and opens the file ../tar that it makes. */
static int archive_make(const char *script)
{
    g_autofree char *scratch = g_dir_make_tmp(NULL, NULL);
    g_autofree char *command = g_strconcat("set -e; mkdir in; cd in;", script, NULL);
    int status;
    g_assert_true(g_spawn_sync(scratch, (char *[]){"/bin/sh", "-c", command, NULL}, NULL, 0, NULL,
                               NULL, NULL, NULL, &status, NULL));
    g_assert_cmpint(status, ==, 0);
    g_autofree char *path = g_build_filename(scratch, "tar", NULL);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    g_assert_true(path_remove(scratch, NULL));
    return fd;
}

static bool append_content(const uint8_t *bytes, size_t size, void *text, GError **error)
{
    g_string_append_len(text, (const char *)bytes, (gssize)size);
    return true;
}

/* Each file with its content or target, or the error. */
static char *describe(const Context *context, const char *sources)
{
    g_auto(GStrv) words = g_strsplit(sources, " ", -1);
    g_autoptr(GError) error = NULL;
    g_autoptr(Selection) selection = selection_new(context, words, &error);
    GString *text = g_string_new(error ? error->message : NULL);
    for (unsigned i = 0; selection && i < selection->files->len; i++) {
        const Selected *selected = &g_array_index(selection->files, Selected, i);
        g_string_append_printf(text, "%s%s:%s", i ? " " : "", selected->path,
                               selected->file->target ?: "");
        g_assert_true(context_read(context, selected->file, append_content, text, NULL));
    }
    return g_string_free(text, false);
}

static void test_sources_never_leave_the_context(void)
{
    static const char *const cases[][2] = {
        {"a.txt /b.txt", "a.txt:1 b.txt:22"},
        {"*.txt none* */e/?", "a.txt:1 b.txt:22 é:333"},
        {"./d/", "e: e/é:333 hard:22 up:../../../a.txt"},
        {"d/up deep deep/é", "up:1 é:333 é:333"},
        {"d/../a.txt", "a.txt:1"},
        {"host", "the symlink 'host' leads to nothing within the context"},
        {"loop", "the symlink 'loop' leads to nothing within the context"},
        {"../in/a.txt", "'../in/a.txt' is outside the context; see --context"},
        {"/etc/passwd", "the context has no '/etc/passwd', or .dockerignore leaves it out"},
        {"a.txt/b", "the context has no 'a.txt/b', or .dockerignore leaves it out"},
        {"[a", "the pattern '[a' is malformed"},
    };
    auto_fd int fd = archive_make(TREE PACK);
    g_autoptr(Context) context = context_open(fd, NULL, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *found = describe(context, cases[i][0]);
        g_assert_cmpstr(found, ==, cases[i][1]);
    }
}

static char *digest_after(const char *change)
{
    g_autofree char *script = g_strconcat(TREE, change, ";" PACK, NULL);
    auto_fd int fd = archive_make(script);
    g_autoptr(Context) context = context_open(fd, NULL, NULL);
    g_autoptr(Selection) selection = selection_new(context, (char *[]){"d", NULL}, NULL);
    g_autoptr(GChecksum) digest = g_checksum_new(G_CHECKSUM_SHA256);
    g_assert_true(selection_digest(selection, digest, NULL, NULL));
    return g_strdup(g_checksum_get_string(digest));
}

static void test_a_digest_covers_all_that_is_copied_but_times(void)
{
    static const char *const changes[] = {
        "true",
        "printf 334 >d/e/é",
        "chmod +x d/hard",
        "mv d/hard d/harder",
        "ln -sf x d/up",
        "mkdir d/f",
        "touch d/f",
        "truncate -s 1 d/f",
        "truncate -s 2 d/f",
        SET_ON_LINKED("a", "1"),
        SET_ON_LINKED("a", "2"),
        SET_ON_LINKED("b", "1"),
    };
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(changes); i++)
        g_assert_true(g_hash_table_add(seen, digest_after(changes[i])));
    g_assert_false(g_hash_table_add(seen, digest_after("touch -d 2001-01-01 d/*; echo >a.txt")));
}

static void test_a_bad_archive_is_refused(void)
{
    static const char *const cases[][2] = {
        {"seq 1000 >../tar", "not a whole, uncompressed tar"},
        {"touch a; tar -czf ../tar a", "not a whole, uncompressed tar"},
        {"touch a b; tar -c a b | head -c 512 >../tar", "it has no end mark"},
        {"seq 9000 >a; tar -c a | head -c 9000 >../tar", "not a whole, uncompressed tar"},
        {"touch a; tar -Pcf ../tar ../in/a", "'../in/a': its path does not lead down"},
        {"ln -s /etc a; touch b; tar -cf ../tar a b --xform s,^b,a/b,", "does not lead down"},
        {"touch a b; tar -cf ../tar b a --xform s,^b,a/b,", "'a': it is a folder too"},
        {"touch a; ln a b; tar -cf ../tar a b --xform s,a,c,H", "a hard link to no earlier file"},
        {"truncate -s 1M a; echo >>a; tar -Scf ../tar a", "sparse"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        auto_fd int fd = archive_make(cases[i][0]);
        g_autoptr(GError) error = NULL;
        g_assert_null(context_open(fd, NULL, &error));
        g_assert_error(error, TINE_ERROR, TINE_ERROR_INVALID);
        if (!strstr(error->message, cases[i][1]))
            g_error("%s: %s", cases[i][0], error->message);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/context/sources", test_sources_never_leave_the_context);
    g_test_add_func("/context/digest", test_a_digest_covers_all_that_is_copied_but_times);
    g_test_add_func("/context/bad-archive", test_a_bad_archive_is_refused);
    return g_test_run();
}
