/* Each test runs in a fresh folder that holds `outside/secret`, and extracts into `in`. */
#include "grpc-api/clients/common/copy/extractor.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cow-store/base/file.h"

typedef struct {
    Tine__V1__FileType type; /* unspecified for content alone */
    const char *path;        /* "?" stands for a NUL */
    const char *text;        /* a file's content, or a link's target */
    uint32_t mode;
} Item;

#define ITEM(type, ...) \
    { \
        TINE__V1__FILE_TYPE__FILE_TYPE_##type, __VA_ARGS__ \
    }
#define FOLDER(path) ITEM(DIRECTORY, path, NULL, 0755)
#define REGULAR(path) ITEM(FILE, path, "guest", 0666)
#define SYMLINK(path, target) ITEM(SYMLINK, path, target, 0777)
#define HARD_LINK(path, target) ITEM(HARD_LINK, path, target, 0777)
#define TREE(...) ((const Item[]){__VA_ARGS__, {0}})

enum {
    MODIFIED_S = 1500000000,
    MODIFIED_NS = 123456789
};

typedef struct {
    char *folder;
    char *secret; /* its absolute path */
    struct stat outside_before;
    struct stat secret_before;
} Fixture;

static struct stat status_of(const char *path)
{
    struct stat status;
    g_assert_no_errno(lstat(path, &status));
    return status;
}

static void assert_content(const char *path, const char *expected)
{
    g_autofree char *content = NULL;
    g_assert_true(g_file_get_contents(path, &content, NULL, NULL));
    g_assert_cmpstr(content, ==, expected);
}

static unsigned count_names(const char *folder)
{
    g_auto(GStrv) names = directory_list(folder);
    return g_strv_length(names);
}

static void set_up(Fixture *fixture, const void *data)
{
    fixture->folder = g_dir_make_tmp("tine-extractor-XXXXXX", NULL);
    fixture->secret = g_build_filename(fixture->folder, "outside/secret", NULL);
    g_assert_no_errno(chdir(fixture->folder));
    g_assert_no_errno(mkdir("outside", 0700));
    g_assert_true(g_file_set_contents(fixture->secret, "host", -1, NULL));
    fixture->outside_before = status_of("outside");
    fixture->secret_before = status_of(fixture->secret);
}

static void assert_unchanged(const char *path, const struct stat *before)
{
    struct stat now = status_of(path);
    g_assert_cmpuint(now.st_mode, ==, before->st_mode);
    g_assert_cmpuint(now.st_nlink, ==, before->st_nlink);
    g_assert_cmpmem(&now.st_mtim, sizeof now.st_mtim, &before->st_mtim, sizeof now.st_mtim);
}

static void tear_down(Fixture *fixture, const void *data)
{
    assert_unchanged("outside", &fixture->outside_before);
    assert_unchanged(fixture->secret, &fixture->secret_before);
    assert_content(fixture->secret, "host");
    g_assert_cmpuint(count_names("outside"), ==, 1);
    g_assert_true(path_remove("in", NULL));
    g_assert_cmpuint(count_names("."), ==, 1);
    g_assert_no_errno(chdir("/"));
    g_assert_true(path_remove(fixture->folder, NULL));
    g_free(fixture->secret);
    g_free(fixture->folder);
}

static ProtobufCBinaryData bytes_of(char *text)
{
    ProtobufCBinaryData bytes = {text ? strlen(text) : 0, (uint8_t *)text};
    if (text)
        g_strdelimit(text, "?", '\0');
    return bytes;
}

static bool item_add(Extractor *extractor, const Item *item)
{
    g_autofree char *path = g_strdup(item->path);
    g_autofree char *text = g_strdup(item->text);
    bool has_content = item->type <= TINE__V1__FILE_TYPE__FILE_TYPE_FILE;
    Tine__V1__FileInfo entry = TINE__V1__FILE_INFO__INIT;
    entry.path = bytes_of(path);
    entry.type = item->type;
    entry.mode = item->mode;
    entry.modified_unix_s = MODIFIED_S;
    entry.modified_ns = MODIFIED_NS;
    entry.link_target = bytes_of(has_content ? NULL : text);
    Tine__V1__TreePart part = TINE__V1__TREE_PART__INIT;
    part.part_case = TINE__V1__TREE_PART__PART_ENTRY;
    part.entry = &entry;
    if (item->type && !extractor_add(extractor, &part, NULL))
        return false;
    part.part_case = TINE__V1__TREE_PART__PART_DATA;
    part.data = bytes_of(text);
    return !has_content || extractor_add(extractor, &part, NULL);
}

static bool extract(const char *destination, const Item *items)
{
    g_autoptr(Extractor) extractor = extractor_new(destination, NULL);
    for (; items->path; items++)
        if (!item_add(extractor, items))
            return false;
    return extractor_finish(extractor, NULL);
}

static void assert_kept(const char *path, mode_t mode)
{
    struct stat status = status_of(path);
    g_assert_cmphex(status.st_mode, ==, mode);
    g_assert_cmpint(status.st_mtim.tv_sec, ==, MODIFIED_S);
    g_assert_cmpint(status.st_mtim.tv_nsec, ==, MODIFIED_NS);
}

static void test_keeps_modes_times_and_links(Fixture *fixture, const void *data)
{
    g_assert_true(
        extract("in", TREE(ITEM(DIRECTORY, "", NULL, 01777), ITEM(DIRECTORY, "locked", NULL, 0555),
                           FOLDER("other"), ITEM(FILE, "locked/\xff\n -", "late", 0400),
                           HARD_LINK("other/twin", "locked/\xff\n -"),
                           SYMLINK("link", "../outside/secret"), ITEM(FIFO, "fifo", NULL, 0662))));
    assert_kept("in", S_IFDIR | 01777);
    assert_kept("in/locked", S_IFDIR | 0555);
    assert_kept("in/other", S_IFDIR | 0755);
    assert_kept("in/other/twin", S_IFREG | 0400);
    assert_kept("in/link", S_IFLNK | 0777);
    assert_kept("in/fifo", S_IFIFO | 0662);
    assert_content("in/locked/\xff\n -", "late");
    g_assert_cmpuint(status_of("in/other/twin").st_nlink, ==, 2);
    g_assert_no_errno(chmod("in/locked", 0700));
}

static void test_refuses_paths_that_are_not_plain(Fixture *fixture, const void *data)
{
    const char *paths[] = {
        "..",     "../escaped", "../outside/secret", "a/../../escaped", ".", "a//b", "a/", "..?/x",
        "a/ok?x", "",           fixture->secret};
    for (size_t i = 0; i < G_N_ELEMENTS(paths); i++) {
        g_assert_false(extract("in", TREE(FOLDER(""), FOLDER("a"), REGULAR(paths[i]))));
        g_assert_false(extract("in", TREE(FOLDER(""), FOLDER("a"), FOLDER(paths[i]))));
        g_assert_false(extract("in", TREE(FOLDER(""), FOLDER("a"), HARD_LINK("b", paths[i]))));
        g_assert_cmpuint(count_names("in"), ==, 1);
        g_assert_cmpuint(count_names("in/a"), ==, 0);
    }
}

static void test_follows_no_symlink_from_the_guest(Fixture *fixture, const void *data)
{
    g_assert_false(extract("in", TREE(SYMLINK("", "outside"), REGULAR("secret"))));
    g_assert_false(extract("in", TREE(FOLDER(""), REGULAR("secret"))));
    g_assert_no_errno(unlink("in"));

    const Item followers[] = {REGULAR("out/secret"), FOLDER("out"), FOLDER("out/new"),
                              SYMLINK("out/new", "x"), HARD_LINK("stolen", "out/secret")};
    for (size_t i = 0; i < G_N_ELEMENTS(followers); i++)
        g_assert_false(extract("in", TREE(FOLDER(""), SYMLINK("out", "../outside"), followers[i])));
    g_assert_false(extract("in", TREE(FOLDER(""), FOLDER("a"), SYMLINK("a", "../outside"))));

    g_assert_true(
        extract("in", TREE(FOLDER(""), SYMLINK("link", fixture->secret), HARD_LINK("b", "link"))));
    g_assert_true(S_ISLNK(status_of("in/b").st_mode));
}

static void test_replaces_links_that_were_there(Fixture *fixture, const void *data)
{
    g_assert_no_errno(mkdir("in", 0700));
    g_assert_no_errno(symlink(fixture->secret, "in/soft"));
    g_assert_no_errno(symlink("../outside", "in/out"));
    g_assert_no_errno(link(fixture->secret, "in/hard"));

    g_assert_false(extract("in", TREE(FOLDER(""), REGULAR("out/secret"))));
    g_assert_true(extract("in", TREE(FOLDER(""), REGULAR("soft"), REGULAR("hard"))));
    assert_content("in/soft", "guest");
    assert_content("in/hard", "guest");
}

static void test_makes_no_setuid_file_or_device(Fixture *fixture, const void *data)
{
    g_assert_true(extract("in", TREE(ITEM(DIRECTORY, "", NULL, 02755),
                                     ITEM(FILE, "su", "guest", S_IFBLK | 06755),
                                     ITEM(OTHER, "sda", NULL, S_IFBLK | 0666))));
    assert_kept("in", S_IFDIR | 0755);
    assert_kept("in/su", S_IFREG | 0755);
    g_assert_no_errno(chmod("in/su", 04755));
    g_assert_false(extract("in", TREE(FOLDER(""), HARD_LINK("copy", "su"))));
    g_assert_cmpuint(count_names("in"), ==, 1);
}

static void test_a_cut_transfer_leaves_the_old_file(Fixture *fixture, const void *data)
{
    g_assert_true(g_file_set_contents("in", "old", -1, NULL));
    g_autoptr(Extractor) extractor = extractor_new("in", NULL);
    g_assert_true(item_add(extractor, &(Item)REGULAR("")));
    assert_content("in", "old");
    g_clear_pointer(&extractor, extractor_free);
    assert_content("in", "old");
}

static void test_refuses_what_is_no_tree(Fixture *fixture, const void *data)
{
    g_assert_false(extract("in", &(Item){0}));
    g_assert_false(extract("in", TREE(REGULAR("topless"))));
    g_assert_false(extract("in", TREE(FOLDER(""), ITEM(UNSPECIFIED, "", "stray", 0))));
    g_assert_false(extract("in", TREE(FOLDER(""), REGULAR("no/parent"))));
    g_assert_false(extract("in", TREE(FOLDER(""), SYMLINK("link", "a?b"))));
    g_assert_false(extract("in", TREE(FOLDER(""), {99, "new", NULL, 0})));
    g_assert_false(extract("in", TREE(REGULAR(""))));
    g_assert_cmpuint(count_names("in"), ==, 0);
}

static void test_a_named_folder_keeps_its_mode(Fixture *fixture, const void *data)
{
    g_assert_no_errno(mkdir("in", 0700));
    g_assert_true(
        extract("in/.", TREE(ITEM(DIRECTORY, "", NULL, 0777), REGULAR("a"), HARD_LINK("a", "a"))));
    g_assert_cmphex(status_of("in").st_mode, ==, S_IFDIR | 0700);
    g_assert_cmpuint(count_names("in"), ==, 1);
}

static void test_a_merged_top_takes_the_mode_of_its_source(Fixture *fixture, const void *data)
{
    g_assert_no_errno(mkdir("in", 0700));
    g_assert_true(extract("in", TREE(ITEM(DIRECTORY, "", NULL, 0750))));
    g_assert_cmphex(status_of("in").st_mode, ==, S_IFDIR | 0750);
}

static void add(const char *name, void (*test)(Fixture *fixture, const void *data))
{
    g_test_add(name, Fixture, NULL, set_up, test, tear_down);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add("/extractor/fidelity", test_keeps_modes_times_and_links);
    add("/extractor/paths", test_refuses_paths_that_are_not_plain);
    add("/extractor/guest-symlinks", test_follows_no_symlink_from_the_guest);
    add("/extractor/existing-links", test_replaces_links_that_were_there);
    add("/extractor/setuid", test_makes_no_setuid_file_or_device);
    add("/extractor/cut", test_a_cut_transfer_leaves_the_old_file);
    add("/extractor/malformed", test_refuses_what_is_no_tree);
    add("/extractor/named-folder", test_a_named_folder_keeps_its_mode);
    add("/extractor/merged-top", test_a_merged_top_takes_the_mode_of_its_source);
    return g_test_run();
}
