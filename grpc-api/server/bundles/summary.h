/* FORWARD */
#include "grpc-api/server/calls/convert.h"
