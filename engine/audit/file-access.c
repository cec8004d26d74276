/* Transfers, and other changes that clients make to a guest's files. */
#include "engine/audit/audit-private.h"
#include "engine/audit/follow.h"

typedef struct {
    Observation observation;
    Trail *trail;
    Audit__FileAccess note;
} FileAccess;

static void on_part(Observation *observation, const Frame *frame)
{
    FileAccess *access = (FileAccess *)observation;
    Agent__TreePart *part = frame_unpack(frame, &agent__tree_part__descriptor);
    if (!part)
        return;
    if (part->part_case == AGENT__TREE_PART__PART_DATA)
        access->note.size_bytes += part->data.len;
    else if (part->part_case == AGENT__TREE_PART__PART_HOLE_BYTES)
        access->note.size_bytes += part->hole_bytes;
    else if (part->part_case == AGENT__TREE_PART__PART_ENTRY)
        access->note.entries++;
    agent__tree_part__free_unpacked(part, NULL);
}

static void on_ended(Observation *observation, const GError *error)
{
    FileAccess *access = (FileAccess *)observation;
    g_autofree char *reason = text_clip(error ? error->message : NULL, REASON_BYTES_MAX);
    access->note.error = reason;
    trail_note(access->trail, &access->note.base);
    trail_unref(access->trail);
    g_free(access->note.path.data);
    g_free(access->note.destination.data);
    g_free(access);
}

static ProtobufCBinaryData path_copy(ProtobufCBinaryData path)
{
    return (ProtobufCBinaryData){path.len, g_memdup2(path.data, path.len)};
}

static FileAccess *file_access_new(Trail *trail, Audit__FileAction action, ProtobufCBinaryData path)
{
    FileAccess *access = g_new(FileAccess, 1);
    *access = (FileAccess){{.ended = on_ended}, trail_ref(trail), AUDIT__FILE_ACCESS__INIT};
    access->note.action = action;
    access->note.path = path_copy(path);
    return access;
}

Observation *file_access_observe(Trail *trail, const Agent__Request *request)
{
    FileAccess *access;
    switch (request->kind_case) {
    case AGENT__REQUEST__KIND_UPLOAD:
        access =
            file_access_new(trail, AUDIT__FILE_ACTION__FILE_ACTION_UPLOAD, request->upload->path);
        access->observation.sent = on_part;
        break;
    case AGENT__REQUEST__KIND_DOWNLOAD:
    case AGENT__REQUEST__KIND_DOWNLOAD_WITH_EXTRAS:
        access = file_access_new(trail, AUDIT__FILE_ACTION__FILE_ACTION_DOWNLOAD,
                                 request->download->path);
        access->observation.received = on_part;
        break;
    case AGENT__REQUEST__KIND_MAKE_DIRECTORY:
        access = file_access_new(trail, AUDIT__FILE_ACTION__FILE_ACTION_MAKE_DIRECTORY,
                                 request->make_directory->path);
        break;
    case AGENT__REQUEST__KIND_MOVE:
        access =
            file_access_new(trail, AUDIT__FILE_ACTION__FILE_ACTION_MOVE, request->move->source);
        access->note.destination = path_copy(request->move->destination);
        break;
    case AGENT__REQUEST__KIND_REMOVE:
        access =
            file_access_new(trail, AUDIT__FILE_ACTION__FILE_ACTION_REMOVE, request->remove->path);
        break;
    default:
        return NULL;
    }
    return &access->observation;
}
