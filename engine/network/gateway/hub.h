/* The thread on which all networks run. */
#pragma once

#include "engine/host/io/loop.h"
#include "engine/network/gateway/door.h"
#include "engine/network/network.h"

struct NetworkHub {
    Vault *vault;
    GMainContext *context;
    pthread_t thread;

    /* Hub thread only. */
    bool stopping;
    Door *door; /* made with the first gateway */
    size_t flow_count;
};

/* Runs `function` on the hub's thread, and waits for it. */
void hub_call(NetworkHub *hub, LoopFunc function, void *data);

/* The rest is for the hub's thread. */

/* Makes the door if there is none, in the folder of the file `beside`. */
bool hub_open_door(NetworkHub *hub, const char *beside, GError **error);

/* Whether the engine has descriptors to spare for one more flow. */
bool hub_has_room(const NetworkHub *hub);
