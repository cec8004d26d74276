/* FORWARD */
#include "engine/operations/images/images.h"
