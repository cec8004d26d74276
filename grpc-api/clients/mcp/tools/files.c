/* read_file and write_file. Every path is in the guest. */
#include <inttypes.h>
#include <string.h>

#include "cow-store/base/text.h"
#include "grpc-api/clients/common/copy/transfer.h"
#include "grpc-api/clients/common/copy/tree-path.h"
#include "grpc-api/clients/common/output/text.h"
#include "grpc-api/clients/mcp/tools/tool.h"

enum {
    CHUNK_BYTES = 256 * 1024,
    LINKS_FOLLOWED_MAX = 40,
};

#define FILE_PARAMETERS \
    REQUIRED("vm", VM, "The VM's name."), REQUIRED("path", TEXT, "An absolute path in the VM.")

/* A relative path would start at `/` here, and in the user's home in `exec`. */
static bool path_check(const char *path, GError **error)
{
    return g_path_is_absolute(path) ||
           fail(error, TINE_ERROR_INVALID, "the path '%s' is not absolute", path);
}

static Tine__V1__FileInfo *guest_stat(char *vm, const char *path, bool follow, GError **error)
{
    Tine__V1__StatRequest request = TINE__V1__STAT_REQUEST__INIT;
    request.vm = vm;
    request.path = bytes_of_text(path);
    request.follow = follow;
    return rpc_call(FILES, "Stat", &request.base, error);
}

static bool size_check(uint64_t size, GError **error)
{
    return size <= OUTPUT_BYTES_MAX ||
           fail(error, TINE_ERROR_EXHAUSTED, "it is over %d MiB; read a part of it with `exec`",
                OUTPUT_BYTES_MAX >> 20);
}

static bool on_entries(const void *response, void *data, GError **error)
{
    const Tine__V1__ListFilesResponse *batch = response;
    GString *text = data;
    for (size_t i = 0; i < batch->n_entries; i++) {
        const Tine__V1__FileInfo *info = batch->entries[i];
        g_autofree char *name = text_escape(info->path.data, info->path.len);
        g_autofree char *target = text_escape(info->link_target.data, info->link_target.len);
        if (info->type == TINE__V1__FILE_TYPE__FILE_TYPE_DIRECTORY)
            g_string_append_printf(text, "%s/\n", name);
        else if (info->type == TINE__V1__FILE_TYPE__FILE_TYPE_SYMLINK)
            g_string_append_printf(text, "%s -> %s\n", name, target);
        else
            g_string_append_printf(text, "%s  (%" PRIu64 " bytes)\n", name, info->size_bytes);
    }
    return size_check(text->len, error);
}

static int line_compare(const void *one, const void *other)
{
    return strcmp(*(char *const *)one, *(char *const *)other);
}

static bool read_folder(ToolCall *call, const char *path, GError **error)
{
    Tine__V1__ListFilesRequest request = TINE__V1__LIST_FILES_REQUEST__INIT;
    request.vm = call->targets[0]->id;
    request.path = bytes_of_text(path);
    g_autoptr(GString) text = g_string_new(NULL);
    g_auto(Rpc) rpc = {.receive = on_entries, .data = text};
    if (!rpc_ask(&rpc, FILES, "List", &request.base, error) || !rpc_finish(&rpc, error))
        return false;
    g_auto(GStrv) lines = g_strsplit(text->str, "\n", -1);
    qsort(lines, g_strv_length(lines), sizeof *lines, line_compare);
    g_autofree char *sorted = g_strjoinv("\n", lines);
    tool_print(call, "[a folder]%s", sorted); /* the empty line after the last is now first */
    return true;
}

static bool on_part(const void *response, void *data, GError **error)
{
    const Tine__V1__TreePart *part = response;
    GString *content = data;
    if (part->part_case == TINE__V1__TREE_PART__PART_DATA)
        g_string_append_len(content, (const char *)part->data.data, (gssize)part->data.len);
    return size_check(content->len, error);
}

static bool read_content(ToolCall *call, const char *path, GError **error)
{
    Tine__V1__DownloadRequest request = TINE__V1__DOWNLOAD_REQUEST__INIT;
    request.vm = call->targets[0]->id;
    request.path = bytes_of_text(path);
    request.follow = true;
    g_autoptr(GString) content = g_string_new(NULL);
    g_auto(Rpc) rpc = {.receive = on_part, .data = content};
    if (!rpc_ask(&rpc, FILES, "Download", &request.base, error) || !rpc_finish(&rpc, error))
        return false;

    if (content->len == 0) {
        tool_print(call, "[an empty file]");
    } else if (argument_flag(call->arguments, "base64")) {
        g_autofree char *encoded = g_base64_encode((const guchar *)content->str, content->len);
        tool_print(call, "%s", encoded);
    } else if (g_utf8_validate_len(content->str, content->len, NULL)) {
        tool_print(call, "%s", content->str);
    } else {
        return fail(error, TINE_ERROR_INVALID, "%s is not UTF-8 text; set base64 to read it", path);
    }
    return true;
}

static bool read_file_run(ToolCall *call, GError **error)
{
    const char *path = argument_text(call->arguments, "path");
    auto_message Tine__V1__FileInfo *info =
        path_check(path, error) ? guest_stat(call->targets[0]->id, path, true, error) : NULL;
    if (!info)
        return false;
    if (info->type == TINE__V1__FILE_TYPE__FILE_TYPE_DIRECTORY)
        return read_folder(call, path, error);
    if (info->type != TINE__V1__FILE_TYPE__FILE_TYPE_FILE)
        return fail(error, TINE_ERROR_INVALID, "%s is neither a file nor a folder", path);
    return size_check(info->size_bytes, error) && read_content(call, path, error);
}

const Tool tool_read_file = {
    .name = "read_file",
    .description = "Read a file in a VM, or list a folder.",
    .effect = EFFECT_READS,
    .parameters = PARAMETERS(
        FILE_PARAMETERS, OPTIONAL("base64", FLAG, "Return base64, for a file that is not text.")),
    .run = read_file_run,
};

/* GLib's base64 decoder skips invalid characters, so the result is checked by encoding it again. */
static GBytes *content_decode(const char *text, bool is_base64, GError **error)
{
    if (!is_base64)
        return g_bytes_new_static(text, strlen(text));
    g_autoptr(GString) compact = g_string_new(NULL);
    for (; *text; text++)
        if (!g_ascii_isspace(*text))
            g_string_append_c(compact, *text);
    size_t size;
    g_autofree guchar *bytes = g_base64_decode(compact->str, &size);
    g_autofree char *again = g_base64_encode(bytes, size);
    if (g_str_equal(again, compact->str))
        return g_bytes_new_take(g_steal_pointer(&bytes), size);
    fail(error, TINE_ERROR_INVALID, "the content is not base64");
    return NULL;
}

/* Where the symlinks at `path` lead, which need not exist. Any `..` is left to the guest, since the
 * name before it may be a symlink too. */
static char *links_follow(char *vm, const char *path, GError **error)
{
    g_autofree char *resolved = g_strdup(path);
    for (int followed = 0; followed <= LINKS_FOLLOWED_MAX; followed++) {
        auto_message Tine__V1__FileInfo *info = guest_stat(vm, resolved, false, NULL);
        if (!info || info->type != TINE__V1__FILE_TYPE__FILE_TYPE_SYMLINK ||
            g_str_has_suffix(resolved, "/"))
            return g_steal_pointer(&resolved);
        g_autofree char *target = bytes_to_string(info->link_target);
        if (!target)
            break;
        g_autofree char *folder = g_path_get_dirname(resolved);
        g_free(resolved);
        resolved = g_build_filename(g_path_is_absolute(target) ? "/" : folder, target, NULL);
    }
    fail(error, TINE_ERROR_INVALID, "the symlinks at %s have no end", path);
    return NULL;
}

/* Finds the mode that the file is to have, and creates its folder if that is missing. */
static bool destination_prepare(char *vm, const char *path, char *owner, uint32_t *mode,
                                GError **error)
{
    auto_message Tine__V1__FileInfo *old = guest_stat(vm, path, true, NULL);
    *mode = old ? old->mode & 0777 : 0644; /* set-id bits were for the old content */
    if (g_str_has_suffix(path, "/") || (old && old->type != TINE__V1__FILE_TYPE__FILE_TYPE_FILE))
        return fail(error, TINE_ERROR_INVALID, "%s is not a regular file", path);
    if (old)
        return true;
    g_autofree char *folder = g_path_get_dirname(path);
    Tine__V1__MakeDirectoryRequest request = TINE__V1__MAKE_DIRECTORY_REQUEST__INIT;
    request.vm = vm;
    request.path = bytes_of_text(folder);
    request.parents = true;
    request.owner = owner;
    g_autoptr(ProtobufCMessage) made = rpc_call(FILES, "MakeDirectory", &request.base, error);
    return made != NULL;
}

static bool upload(char *vm, const char *path, char *owner, uint32_t mode, GBytes *content,
                   GError **error)
{
    Tine__V1__UploadDestination destination = TINE__V1__UPLOAD_DESTINATION__INIT;
    destination.vm = vm;
    destination.path = bytes_of_text(path);
    destination.owner = owner;
    destination.keep_attributes = true;
    g_auto(Rpc) rpc = {0};
    if (!tree_upload_open(&rpc, &destination, error))
        return false;
    size_t size;
    uint8_t *bytes = (uint8_t *)g_bytes_get_data(content, &size);
    int64_t now_us = g_get_real_time();
    Tine__V1__FileInfo info = TINE__V1__FILE_INFO__INIT;
    info.type = TINE__V1__FILE_TYPE__FILE_TYPE_FILE;
    info.mode = mode;
    info.size_bytes = size;
    info.modified_unix_s = now_us / G_USEC_PER_SEC;
    info.modified_ns = now_us % G_USEC_PER_SEC * 1000;
    Tine__V1__TreePart part = TINE__V1__TREE_PART__INIT;
    part.part_case = TINE__V1__TREE_PART__PART_ENTRY;
    part.entry = &info;
    tree_upload_send(&rpc, &part);

    part.part_case = TINE__V1__TREE_PART__PART_DATA;
    for (size_t sent = 0; sent < size; sent += CHUNK_BYTES) {
        part.data = (ProtobufCBinaryData){MIN(size - sent, CHUNK_BYTES), bytes + sent};
        tree_upload_send(&rpc, &part);
    }
    rpc_close_input(&rpc);
    return rpc_finish(&rpc, error);
}

static bool write_file_run(ToolCall *call, GError **error)
{
    char *vm = call->targets[0]->id;
    const char *path = argument_text(call->arguments, "path");
    g_autoptr(GBytes) content = content_decode(argument_text(call->arguments, "content"),
                                               argument_flag(call->arguments, "base64"), error);
    char *owner = argument_text(call->arguments, "user");
    g_autofree char *resolved =
        content && path_check(path, error) ? links_follow(vm, path, error) : NULL;
    uint32_t mode;
    if (!resolved || !destination_prepare(vm, resolved, owner, &mode, error) ||
        !upload(vm, resolved, owner, mode, content, error))
        return false;
    tool_print(call, "wrote %zu bytes to %s", g_bytes_get_size(content), path);
    return true;
}

const Tool tool_write_file = {
    .name = "write_file",
    .description = "Write a whole file in a VM, and make its folders if they are missing. It "
                   "follows a symlink, and a file that it replaces keeps its mode.",
    .effect = EFFECT_CHANGES,
    .parameters = PARAMETERS(FILE_PARAMETERS, REQUIRED("content", TEXT, "All of its content."),
                             OPTIONAL("base64", FLAG, "The content is in base64."),
                             OPTIONAL("user", TEXT,
                                      "Who is to own the file and new folders. Default: a file's "
                                      "present owner, or else the user that commands run as.")),
    .run = write_file_run,
};
