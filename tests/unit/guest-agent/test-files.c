#include "tests/unit/guest-agent/fixture.h"

#define TYPE(NAME) AGENT__FILE_TYPE__FILE_TYPE_##NAME

typedef struct {
    Link *link;
    Scratch *scratch;
    GPtrArray *paths;
} Files;

static void files_set_up(Files *files, const void *data)
{
    *files = (Files){fixture_link_new(), scratch_new(), g_ptr_array_new_with_free_func(g_free)};
}

static void files_tear_down(Files *files, const void *data)
{
    link_unref(files->link);
    scratch_free(files->scratch);
    g_ptr_array_unref(files->paths);
}

static ProtobufCBinaryData inside(Files *files, const char *name)
{
    char *path = g_strconcat(files->scratch, "/", name, NULL);
    g_ptr_array_add(files->paths, path);
    return text_bytes(path);
}

static Exchange *download(Files *files, const char *name)
{
    Agent__DownloadRequest request = AGENT__DOWNLOAD_REQUEST__INIT;
    request.path = inside(files, name);
    request.holes = request.attributes = true;
    return exchange_open(files->link, REQUEST(DOWNLOAD, download, &request),
                         &agent__tree_part__descriptor);
}

static Exchange *upload(Files *files, const char *name)
{
    Agent__UploadDestination request = AGENT__UPLOAD_DESTINATION__INIT;
    request.path = inside(files, name);
    return exchange_open(files->link, REQUEST(UPLOAD, upload, &request),
                         &agent__upload_response__descriptor);
}

static Exchange *make_directory(Files *files, const char *name, uint32_t mode, bool parents)
{
    Agent__MakeDirectoryRequest request = AGENT__MAKE_DIRECTORY_REQUEST__INIT;
    request.path = inside(files, name);
    request.mode = mode;
    request.parents = parents;
    return exchange_open(files->link, REQUEST(MAKE_DIRECTORY, make_directory, &request),
                         &agent__empty__descriptor);
}

static Exchange *remove_path(Files *files, const char *name, bool recursive)
{
    Agent__RemoveFileRequest request = AGENT__REMOVE_FILE_REQUEST__INIT;
    request.path = inside(files, name);
    request.recursive = recursive;
    return exchange_open(files->link, REQUEST(REMOVE, remove, &request), &agent__empty__descriptor);
}

static void succeeds(Exchange *exchange)
{
    exchange_expect_success(exchange);
    exchange_free(exchange);
}

static void fails(Exchange *exchange, TineError code, const char *text)
{
    exchange_expect_error(exchange, code, text);
    exchange_free(exchange);
}

static void copy(Files *files, const char *source, const char *destination)
{
    g_autoptr(Exchange) parts = download(files, source);
    exchange_expect_success(parts);
    Exchange *receiver = upload(files, destination);
    for (unsigned i = 0; i < parts->messages->len; i++)
        link_stream_send(receiver->stream, parts->messages->pdata[i]);
    link_stream_close(receiver->stream);
    succeeds(receiver);
}

static void send_entry(Exchange *exchange, Agent__FileType type, const char *path)
{
    Agent__FileInfo entry = AGENT__FILE_INFO__INIT;
    entry.type = type;
    entry.path = text_bytes(path);
    entry.mode = 0755;
    Agent__TreePart part = AGENT__TREE_PART__INIT;
    part.part_case = AGENT__TREE_PART__PART_ENTRY;
    part.entry = &entry;
    link_stream_send(exchange->stream, &part.base);
}

static void test_a_copy_keeps_content_modes_times_links_and_names(Files *files, const void *data)
{
    scratch_expect(files->scratch,
                   "mkdir -p a/sub/empty; cd a; head -c 700000 /dev/urandom >sub/big; : >nothing;"
                   "echo x >\"$(printf 'new\\nline\\377')\"; echo y >$(printf %0255d 0);"
                   "ln sub/big same; ln -s /nowhere dangling; mkfifo pipe; chmod 4751 same;"
                   "chmod 700 sub; touch -h -d '1999-01-01 00:00:00.123456789' dangling sub same .",
                   "");
    copy(files, "a", "b");
    scratch_expect(
        files->scratch,
        "for t in a b; do (cd $t; find . -printf '%p %y %m %n %T@ %l\\n' | sort) >$t.list;"
        "done; diff a.list b.list; diff -r --no-dereference -x pipe a b",
        "");
}

static void test_holes_cross_as_their_size(Files *files, const void *data)
{
    scratch_expect(files->scratch,
                   "mkdir a; cd a; truncate -s 1T empty; truncate -s 1G f; echo middle >>f;"
                   "truncate -s 2G f; echo start | dd of=f conv=notrunc status=none",
                   "");
    copy(files, "a", "b");
    scratch_expect(files->scratch,
                   "cd b; stat -c %s empty f; head -n1 f; tail -c 1G f | head -n1;"
                   "[ $(du -sk | cut -f1) -lt 100 ]",
                   "1099511627776\n2147483648\nstart\nmiddle\n");
}

static void test_a_client_that_does_not_ask_gets_only_entries_and_data(Files *files,
                                                                       const void *data)
{
    scratch_expect(files->scratch, "truncate -s 1M f; setfattr -n user.a f", "");
    Agent__DownloadRequest request = AGENT__DOWNLOAD_REQUEST__INIT;
    request.path = inside(files, "f");
    g_autoptr(Exchange) exchange = exchange_open(files->link, REQUEST(DOWNLOAD, download, &request),
                                                 &agent__tree_part__descriptor);
    exchange_expect_success(exchange);
    size_t size = 0;
    for (unsigned i = 1; i < exchange->messages->len; i++) {
        const Agent__TreePart *part = exchange->messages->pdata[i];
        g_assert_cmpint(part->part_case, ==, AGENT__TREE_PART__PART_DATA);
        size += part->data.len;
    }
    g_assert_cmpuint(size, ==, 1 << 20);
}

static void test_a_copy_has_the_attributes_of_its_original_and_no_more(Files *files,
                                                                       const void *data)
{
    scratch_expect(files->scratch,
                   "mkdir -p a/sub; cd a; : >plain; : >sub/plain; echo x >f; mkfifo pipe;"
                   "setfattr -n user.binary -v 0x00ff f sub; setfattr -n user.empty f .;"
                   "setfacl -m u:$(id -u):r f pipe; setfacl -dm u:$(id -u):rwx .",
                   "");
    copy(files, "a", "b");
    scratch_expect(files->scratch,
                   "for t in a b; do (cd $t; find . | sort | xargs getfattr -dm-) >$t.list; done;"
                   "diff a.list b.list; grep -c = b.list",
                   "7\n");
}

static void test_folders_merge_and_files_are_replaced(Files *files, const void *data)
{
    scratch_expect(files->scratch,
                   "mkdir -p a/lib b/real; echo new >a/f; echo in >a/lib/g; echo old >b/kept;"
                   "ln -s kept b/f; ln -s real b/lib; chmod 1777 b",
                   "");
    copy(files, "a", "b");
    scratch_expect(files->scratch, "cat b/f b/kept b/real/g; stat -c %a b", "new\nold\nin\n1777\n");
}

static void test_a_file_cut_short_replaces_nothing(Files *files, const void *data)
{
    scratch_expect(files->scratch, "echo old >f", "");
    Exchange *exchange = upload(files, "f");
    send_entry(exchange, TYPE(FILE), "");
    round_trip(files->link);
    scratch_expect(files->scratch, "until ls -A | grep -q tine; do sleep 0.01; done", "");
    exchange_free(exchange);
    round_trip(files->link);
    scratch_expect(files->scratch, "while ls -A | grep -q tine; do sleep 0.01; done; cat f",
                   "old\n");
}

static void test_entries_stay_below_the_top(Files *files, const void *data)
{
    static const char *const paths[] = {"../out", "a/../../out", "", ".", "a//b", "a/", "/out"};
    for (size_t i = 0; i < G_N_ELEMENTS(paths); i++) {
        Exchange *exchange = upload(files, "top");
        send_entry(exchange, TYPE(DIRECTORY), "");
        send_entry(exchange, TYPE(DIRECTORY), "a");
        send_entry(exchange, TYPE(FILE), paths[i]);
        fails(exchange, TINE_ERROR_INVALID, "lead down");
    }
    scratch_expect(files->scratch, "find .", ".\n./top\n./top/a\n");
}

static void test_a_malformed_tree_is_refused(Files *files, const void *data)
{
    Exchange *exchange = upload(files, "top");
    link_stream_close(exchange->stream);
    fails(exchange, TINE_ERROR_INVALID, "no entries");

    exchange = upload(files, "top");
    send_entry(exchange, TYPE(FILE), "named");
    fails(exchange, TINE_ERROR_INVALID, "first entry");

    exchange = upload(files, "top");
    link_stream_send(exchange->stream, &EMPTY->base);
    fails(exchange, TINE_ERROR_INVALID, "each part");

    fails(upload(files, "missing/top"), TINE_ERROR_NOT_FOUND, "missing/top");
    fails(download(files, "missing"), TINE_ERROR_NOT_FOUND, "missing");
    scratch_expect(files->scratch, "ls -A", "");
}

static void test_paths_go_beyond_path_max(Files *files, const void *data)
{
    g_autoptr(GString) deep = g_string_new("a");
    for (int i = 0; i < 300; i++)
        g_string_append(deep, "/a-folder-with-a-name-of-some-length");
    succeeds(make_directory(files, deep->str, 0, true));
    succeeds(download(files, deep->str));
    copy(files, "a", "b");
    succeeds(remove_path(files, "a", true));
    scratch_expect(files->scratch, "ls; find b | wc -l", "b\n301\n");
}

static void test_making_and_removing_folders(Files *files, const void *data)
{
    fails(make_directory(files, "a/b", 0, false), TINE_ERROR_NOT_FOUND, "a/b");
    succeeds(make_directory(files, "a/b/", 01777, true));
    succeeds(make_directory(files, "a/b", 0700, true));
    fails(make_directory(files, "a", 0, false), TINE_ERROR_EXISTS, "exists");
    scratch_expect(files->scratch, "stat -c %a a a/b; mkdir c; : >c/f; ln -s ../c a/link",
                   "755\n1777\n");
    fails(make_directory(files, "c/f", 0, true), TINE_ERROR_EXISTS, "exists");
    scratch_expect(files->scratch, "mkdir -m 2775 team", "");
    succeeds(make_directory(files, "team/a/b", 0, true));
    scratch_expect(files->scratch, "stat -c %a team/a/b; rm -r team", "2755\n");

    fails(remove_path(files, "a", false), TINE_ERROR_WRONG_STATE, "not empty");
    fails(remove_path(files, "c/..", true), TINE_ERROR_INVALID, "c/..");
    succeeds(remove_path(files, "a/b", false));
    succeeds(remove_path(files, "a", true));
    fails(remove_path(files, "a", true), TINE_ERROR_NOT_FOUND, "remove");
    scratch_expect(files->scratch, "find .", ".\n./c\n./c/f\n");
}

static void test_stat_follows_only_if_asked(Files *files, const void *data)
{
    scratch_expect(files->scratch, "echo abc >f; ln -s f link", "");
    for (int follow = 0; follow <= 1; follow++) {
        Agent__StatRequest request = AGENT__STAT_REQUEST__INIT;
        request.path = inside(files, "link");
        request.follow = follow;
        g_autoptr(Exchange) exchange = exchange_open(files->link, REQUEST(STAT, stat, &request),
                                                     &agent__file_info__descriptor);
        exchange_expect_success(exchange);
        const Agent__FileInfo *info = exchange->messages->pdata[0];
        g_assert_cmpint(info->type, ==, follow ? TYPE(FILE) : TYPE(SYMLINK));
        g_assert_cmpuint(info->size_bytes, ==, follow ? 4 : 1);
        g_assert_cmpuint(info->link_target.len, ==, !follow);
    }
}

static void test_a_listing_of_the_longest_entries_is_whole(Files *files, const void *data)
{
    scratch_expect(files->scratch,
                   "for i in $(seq 100); do ln -s $(printf %04095d 0) $(printf %0255d $i); done",
                   "");
    Agent__ListFilesRequest request = AGENT__LIST_FILES_REQUEST__INIT;
    request.path = inside(files, "");
    g_autoptr(Exchange) exchange =
        exchange_open(files->link, REQUEST(LIST_FILES, list_files, &request),
                      &agent__list_files_response__descriptor);
    exchange_expect_success(exchange);
    size_t count = 0;
    for (unsigned i = 0; i < exchange->messages->len; i++)
        count += ((Agent__ListFilesResponse *)exchange->messages->pdata[i])->n_entries;
    g_assert_cmpuint(count, ==, 100);
}

static void test_a_move_crosses_file_systems(Files *files, const void *data)
{
    g_autoptr(Scratch) other = g_mkdtemp(g_strdup("/dev/shm/tine-agent-XXXXXX"));
    g_autofree char *destination = g_build_filename(other, "b", NULL);
    scratch_expect(files->scratch,
                   "mkdir -p a/sub; echo x >a/sub/f; ln a/sub/f a/g;"
                   "truncate -s 1T a/holes; setfacl -m u:$(id -u):r a/g; touch -d @5 a",
                   "");
    Agent__MoveRequest request = AGENT__MOVE_REQUEST__INIT;
    request.source = inside(files, "a");
    request.destination = text_bytes(destination);

    scratch_expect(other, "mkdir -p b/occupied", "");
    fails(exchange_open(files->link, REQUEST(MOVE, move, &request), &agent__empty__descriptor),
          TINE_ERROR_WRONG_STATE, "not empty");
    scratch_expect(other, "rm -r b; ls -A", "");

    succeeds(exchange_open(files->link, REQUEST(MOVE, move, &request), &agent__empty__descriptor));
    scratch_expect(other, "cat b/sub/f; stat -c %h b/g; stat -c %Y b", "x\n2\n5\n");
    scratch_expect(other, "stat -c '%s %b' b/holes; getfacl -c b/g | grep -c ^user",
                   "1099511627776 0\n2\n");
    scratch_expect(files->scratch, "ls -A", "");
}

static void add(const char *name, void (*test)(Files *, const void *))
{
    g_test_add(name, Files, NULL, files_set_up, test, files_tear_down);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add("/files/copy", test_a_copy_keeps_content_modes_times_links_and_names);
    add("/files/holes", test_holes_cross_as_their_size);
    add("/files/only-data", test_a_client_that_does_not_ask_gets_only_entries_and_data);
    add("/files/attributes", test_a_copy_has_the_attributes_of_its_original_and_no_more);
    add("/files/merge", test_folders_merge_and_files_are_replaced);
    add("/files/cut-short", test_a_file_cut_short_replaces_nothing);
    add("/files/below-the-top", test_entries_stay_below_the_top);
    add("/files/malformed-tree", test_a_malformed_tree_is_refused);
    add("/files/long-paths", test_paths_go_beyond_path_max);
    add("/files/folders", test_making_and_removing_folders);
    add("/files/stat", test_stat_follows_only_if_asked);
    add("/files/list", test_a_listing_of_the_longest_entries_is_whole);
    add("/files/move", test_a_move_crosses_file_systems);
    return g_test_run();
}
