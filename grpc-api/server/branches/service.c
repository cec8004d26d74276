/* tine.v1.Branches */
#include "grpc-api/server/branches/methods.h"

const Method branches_methods[] = {
    {"Diff", answer_in_stream, .serve = diff_serve},
    {"Patch", answer_in_stream, .serve = patch_serve},
    {"Extract", answer_in_stream, .serve = extract_serve},
    {"Explore", answer_in_turn, .answer = explore_answer},
    {"Bisect", answer_in_turn, .answer = bisect_answer},
    {0},
};
