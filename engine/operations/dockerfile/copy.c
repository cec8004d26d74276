/* COPY and WORKDIR. */
#include "cow-store/base/text.h"
#include "engine/operations/dockerfile/workshop.h"
#include "engine/link/conversation.h"

enum {
    STAT_TIMEOUT_MS = 120 * 1000
};

static Agent__FileType type_of(mode_t mode)
{
    switch (mode & S_IFMT) {
    case S_IFDIR:
        return AGENT__FILE_TYPE__FILE_TYPE_DIRECTORY;
    case S_IFLNK:
        return AGENT__FILE_TYPE__FILE_TYPE_SYMLINK;
    case S_IFIFO:
        return AGENT__FILE_TYPE__FILE_TYPE_FIFO;
    default:
        return AGENT__FILE_TYPE__FILE_TYPE_FILE;
    }
}

/* `mode` is -1 for the file's own. */
static bool send_entry(Conversation *conversation, const char *path, const ContextFile *file,
                       int mode, GError **error)
{
    Agent__FileInfo entry = AGENT__FILE_INFO__INIT;
    entry.path = bytes_of_text(path);
    entry.type = type_of(file->mode);
    entry.mode = mode < 0 ? file->mode & ALLPERMS : (mode_t)mode;
    entry.modified_unix_s = file->modified.tv_sec;
    entry.modified_ns = (uint32_t)file->modified.tv_nsec;
    entry.link_target = bytes_of_text(file->target);
    Agent__TreePart part = AGENT__TREE_PART__INIT;
    part.part_case = AGENT__TREE_PART__PART_ENTRY;
    part.entry = &entry;
    return conversation_send(conversation, &part.base, error);
}

static bool send_content(const uint8_t *bytes, size_t size, void *conversation, GError **error)
{
    Agent__TreePart part = AGENT__TREE_PART__INIT;
    part.part_case = AGENT__TREE_PART__PART_DATA;
    part.data = (ProtobufCBinaryData){size, (uint8_t *)bytes};
    return conversation_send(conversation, &part.base, error);
}

static bool send_attributes(Conversation *conversation, const ContextFile *file, GError **error)
{
    Agent__ExtendedAttribute attribute = AGENT__EXTENDED_ATTRIBUTE__INIT;
    Agent__TreePart part = AGENT__TREE_PART__INIT;
    part.part_case = AGENT__TREE_PART__PART_ATTRIBUTE;
    part.attribute = &attribute;
    for (GTreeNode *node = file->attributes ? g_tree_node_first(file->attributes) : NULL; node;
         node = g_tree_node_next(node)) {
        attribute.name = bytes_of_text(g_tree_node_key(node));
        attribute.value.data =
            (uint8_t *)g_bytes_get_data(g_tree_node_value(node), &attribute.value.len);
        if (!conversation_send(conversation, &part.base, error))
            return false;
    }
    return true;
}

static Conversation *install_begin(Workshop *workshop, const char *folder, const char *owner,
                                   GError **error)
{
    Agent__Install install = AGENT__INSTALL__INIT;
    install.folder = bytes_of_text(folder);
    install.owner = (char *)owner;
    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = AGENT__REQUEST__KIND_INSTALL;
    request.install = &install;
    g_autoptr(Conversation) conversation = conversation_open(
        workshop->vm->link, &request, &agent__upload_response__descriptor, workshop->task, error);
    return conversation && send_entry(conversation, "", &(ContextFile){.mode = S_IFDIR}, -1, error)
               ? g_steal_pointer(&conversation)
               : NULL;
}

bool workshop_make_folder(Workshop *workshop, const char *path, GError **error)
{
    g_autoptr(Conversation) conversation = install_begin(workshop, path, "", error);
    return conversation && conversation_finish(conversation, error);
}

bool workshop_write(Workshop *workshop, const char *folder, const char *name, const char *text,
                    GError **error)
{
    g_autoptr(Conversation) conversation = install_begin(workshop, folder, "", error);
    return conversation &&
           send_entry(conversation, name, &(ContextFile){.mode = S_IFREG | 0644}, -1, error) &&
           send_content((const uint8_t *)text, strlen(text), conversation, error) &&
           conversation_finish(conversation, error);
}

/* Whatever is wrong with the path shows again when it is written. */
static bool is_folder(Workshop *workshop, const char *path)
{
    Agent__StatRequest stat = AGENT__STAT_REQUEST__INIT;
    stat.path = bytes_of_text(path);
    stat.follow = true;
    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = AGENT__REQUEST__KIND_STAT;
    request.stat = &stat;
    Agent__FileInfo *info = link_call(workshop->vm->link, &request, &agent__file_info__descriptor,
                                      STAT_TIMEOUT_MS, workshop->task, NULL);
    bool found = info && info->type == AGENT__FILE_TYPE__FILE_TYPE_DIRECTORY;
    agent__file_info__free_unpacked(info, NULL);
    return found;
}

bool workshop_copy(Workshop *workshop, const Step *step, const Selection *selection, GError **error)
{
    bool into_folder =
        step->into_folder || selection->folder_sources > 0 || is_folder(workshop, step->path);
    if (!into_folder && selection->file_sources > 1)
        return fail(error, TINE_ERROR_INVALID,
                    "several files need a folder to go to; end the destination with a slash");
    g_autofree char *folder = into_folder ? g_strdup(step->path) : g_path_get_dirname(step->path);
    g_autofree char *new_name = into_folder ? NULL : g_path_get_basename(step->path);

    g_autoptr(Conversation) conversation = install_begin(workshop, folder, step->user, error);
    if (!conversation)
        return false;
    for (unsigned i = 0; i < selection->files->len; i++) {
        const Selected *selected = &g_array_index(selection->files, Selected, i);
        if (!send_entry(conversation, new_name ?: selected->path, selected->file, step->mode,
                        error) ||
            !context_read(selection->context, selected->file, send_content, conversation, error) ||
            !send_attributes(conversation, selected->file, error))
            return false;
    }
    return conversation_finish(conversation, error);
}
