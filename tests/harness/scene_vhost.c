/* A file of its own, so that a test of resident memory does not load libcurl. */
#include "harness/scene.h"

#include "support/api.h"

test_scene *scene_new_in_vhost(consumer_way way, const char *default_queue_type) {
    test_name vhost = api_new_vhost(default_queue_type);
    test_scene *scene =
        scene_open(way, broker_url_as("guest", "guest", vhost.text).text, format_name("orders"));
    scene->vhost = vhost;
    scene->delete_vhost = api_delete_vhost;
    scene_fixed_delay(scene, 1, 20);
    return scene;
}
