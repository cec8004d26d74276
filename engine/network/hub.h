/* The thread on which all networks run. */
#pragma once

#include "cow-store/base/loop.h"
#include "engine/network/network.h"

struct NetworkHub {
    Vault *vault;
    GMainContext *context;
    pthread_t thread;

    /* Hub thread only. */
    bool stopping;
    struct Door *door;  /* made with the first gateway */
    size_t spare_flows; /* how many more the engine has descriptors for */
};

/* Runs `function` on the hub's thread, and waits for it. */
void hub_call(NetworkHub *hub, LoopFunc function, void *data);
