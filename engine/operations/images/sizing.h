/* FORWARD */
#include "engine/operations/images/image.h"
