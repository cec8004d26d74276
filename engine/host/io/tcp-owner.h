/* FORWARD */
#include "engine/host/io/tcp-socket.h"
