/* FORWARD */
#include "engine/network/forward/forward.h"
