/* FORWARD */
#include "snapshot/bundle/stream.h"
