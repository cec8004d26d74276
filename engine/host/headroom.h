/* FORWARD */
#include "engine/host/memory.h"
