#include "snapshot/content.h"

Tree tree_from_record(const Record__Tree *record)
{
    Tree tree = {.size_bytes = record->size_bytes};
    memcpy(tree.root.bytes, record->root.data, sizeof tree.root.bytes);
    return tree;
}

Content content_from_record(const Record__Content *record)
{
    Content content = {.disk = tree_from_record(record->disk)};
    if (record->memory) {
        content.memory = tree_from_record(record->memory);
        content.devices = tree_from_record(record->devices);
    }
    if (record->network)
        content.network = tree_from_record(record->network);
    content.has_placeholders = record->has_placeholders;
    return content;
}

bool content_has_memory(const Content *content)
{
    return content->memory.size_bytes > 0;
}

Record__Tree tree_to_record(const Tree *tree)
{
    Record__Tree record = RECORD__TREE__INIT;
    record.root = (ProtobufCBinaryData){sizeof tree->root.bytes, (uint8_t *)tree->root.bytes};
    record.size_bytes = tree->size_bytes;
    return record;
}

Record__Content *content_to_record(const Content *content, ContentDraft *draft)
{
    *draft = (ContentDraft){
        .record = RECORD__CONTENT__INIT,
        .disk = tree_to_record(&content->disk),
        .memory = tree_to_record(&content->memory),
        .devices = tree_to_record(&content->devices),
        .network = tree_to_record(&content->network),
    };
    draft->record.disk = &draft->disk;
    if (content_has_memory(content)) {
        draft->record.memory = &draft->memory;
        draft->record.devices = &draft->devices;
    }
    if (content->network.size_bytes > 0)
        draft->record.network = &draft->network;
    draft->record.has_placeholders = content->has_placeholders;
    return &draft->record;
}
