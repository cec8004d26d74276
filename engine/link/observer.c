#include "engine/link/link-private.h"

void link_set_observer(Link *link, const LinkObserver *observer, void *data)
{
    LOCK_SCOPE(&link->mutex);
    g_assert(!link->observer);
    link->observer = observer;
    link->observer_data = data;
    link->newly_connected = link->synchronised;
    link_wake(link);
}

/* The loop holds no reference, and the last one may be on its way out, waiting for the mutex. */
static bool link_try_ref(Link *link)
{
    unsigned count = link->references;
    while (count > 0 && !atomic_compare_exchange_weak(&link->references, &count, count + 1))
        continue;
    return count > 0;
}

void link_announce_connection(Link *link)
{
    if (!link->newly_connected || !link->observer || !link_try_ref(link))
        return;
    link->newly_connected = false;
    pthread_mutex_unlock(&link->mutex);
    link->observer->connected(link, link->observer_data);
    link_unref(link);
    pthread_mutex_lock(&link->mutex);
}

Observation *observation_begin(Link *link, const Agent__Request *request)
{
    g_autofree Parcel *parcel = link->observer ? parcel_pack(FRAME_OPEN, 0, &request->base) : NULL;
    Agent__Request *seen = parcel ? frame_unpack(&parcel->frame, request->base.descriptor) : NULL;
    if (!seen)
        return NULL;
    Observation *observation = link->observer->request(link, seen, link->observer_data);
    agent__request__free_unpacked(seen, NULL);
    return observation;
}

void observation_send(Observation *observation, const ProtobufCMessage *message)
{
    if (!observation || !observation->sent || !message)
        return;
    g_autofree Parcel *parcel = parcel_pack(FRAME_MESSAGE, 0, message);
    if (parcel)
        observation->sent(observation, &parcel->frame);
}

void observation_receive(Observation *observation, const Frame *message)
{
    if (observation && observation->received)
        observation->received(observation, message);
}

void observation_end(Observation **observation, const GError *error)
{
    Observation *ending = g_steal_pointer(observation);
    if (ending)
        ending->ended(ending, error);
}
