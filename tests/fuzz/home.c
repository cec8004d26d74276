/* The files of a home that are outside its store. */
#include "cow-store/base/scope.h"
#include "engine/audit/items.h"
#include "engine/host/settings.h"
#include "tests/fuzz/fuzz.h"

void fuzz_settings(Input input)
{
    Settings settings;
    g_autoptr(GError) error = NULL;
    if (settings_parse("path", (const char *)input.bytes, input.size, &settings, &error))
        g_assert_true(settings.max_vms > 0 && settings.store_quota_bytes > 0);
    else
        g_assert_true(g_str_has_prefix(error->message, "path:") &&
                      g_utf8_validate(error->message, -1, NULL) &&
                      !strpbrk(error->message, "\n\r\033"));
}

/* Whatever lies before it, an item that was written whole is found. */
void fuzz_audit_items(Input input)
{
    Audit__Header written = AUDIT__HEADER__INIT;
    written.version = UINT32_MAX;
    g_auto(ByteQueue) content = {0};
    input_feed(&input, SIZE_MAX, &content);
    item_encode(&content, &written.base);
    auto_fd int fd = input_as_file((Input){byte_queue_front(&content), content.size});
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
    g_autoptr(Audit__Item) header = item_read_header(path, NULL);
    g_assert_true(!header || header->header->version == ITEM_FORMAT_VERSION);

    g_autoptr(ItemReader) reader = item_reader_open(path, 0, UINT64_MAX, NULL);
    uint64_t damaged_bytes = 0;
    bool ends_well = false;
    for (Audit__Item *item; item_reader_next(reader, &item, &damaged_bytes, NULL) && item;
         item_free(item))
        ends_well =
            item->kind_case == AUDIT__ITEM__KIND_HEADER && item->header->version == UINT32_MAX;
    g_assert_true(ends_well);
}
