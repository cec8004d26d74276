#include "cow-store/store/load.h"

#include "cow-store/base/fault.h"
#include "cow-store/base/quantity.h"
#include "cow-store/store/index.h"

Load load_new(void)
{
    return (Load){
        .held = page_id_set_new(g_free),
        .frames = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref),
    };
}

void load_empty(Load *load)
{
    g_hash_table_remove_all(load->held);
    g_ptr_array_set_size(load->frames, 0);
    load->bytes = 0;
}

void load_clear(Load *load)
{
    g_hash_table_unref(load->held);
    g_ptr_array_unref(load->frames);
}

static bool quota_check(Store *store, uint64_t more_bytes, GError **error)
{
    uint64_t quota_bytes = store->quota_bytes, used_bytes;
    if (quota_bytes == UINT64_MAX)
        return true;
    if (!store_bytes_in_use(store, &used_bytes, error))
        return false;
    if (used_bytes + more_bytes <= quota_bytes)
        return true;
    g_autofree char *quota = size_format(quota_bytes);
    return fail(error, TINE_ERROR_EXHAUSTED,
                "the store has reached its quota of %s; remove snapshots and run 'tine gc', or "
                "raise store-quota",
                quota);
}

typedef struct {
    const Load *load;
    Store *store;
    Lease *lease;
    WriteFunc also;
    void *data;
} Delivery;

static bool delivery_write(Transaction *transaction, void *data, GError **error)
{
    const Delivery *delivery = data;
    const Load *load = delivery->load;
    if (lease_is_broken(delivery->lease))
        return fail(error, TINE_ERROR_DAMAGED,
                    "pages that it shares with the store have turned out damaged; try again");
    if (delivery->also && !delivery->also(transaction, delivery->data, error))
        return false;
    if (load->frames->len == 0)
        return true;

    uint64_t first;
    if (!quota_check(delivery->store, load->bytes, error) ||
        !fault_check("store.add-frames", error) ||
        !index_add_frames(transaction, load->frames, &first, error))
        return false;
    for (size_t i = 0; i < load->frames->len; i++)
        lease_extend(delivery->lease, first + i);
    return true;
}

bool load_commit(const Load *load, Store *store, Lease *lease, WriteFunc also, void *data,
                 GError **error)
{
    return database_write(store->database, load->frames->len > 0 ? KEEP_RESERVE : SPEND_RESERVE,
                          delivery_write, &(Delivery){load, store, lease, also, data}, error);
}
