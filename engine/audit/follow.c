#include "engine/audit/follow.h"

static Observation *on_request(Link *link, const Agent__Request *request, void *follower)
{
    Observation *observation = file_access_observe(follower_trail(follower), request);
    return observation ? observation : follower_observe(follower, link, request);
}

static void on_connected(Link *link, void *follower)
{
    follower_catch_up(follower, link);
}

void trail_follow_link(Trail *trail, Link *link)
{
    static const LinkObserver observer = {on_request, on_connected,
                                          (GDestroyNotify)follower_release};
    link_set_observer(link, &observer, follower_new(trail));
}
