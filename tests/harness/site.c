#include "harness/site.h"

#include <string.h>

test_site site_new(consumer_way way, const char *default_queue_type) {
    test_site site = {.scene = scene_new(way), .vhost = api_new_vhost(default_queue_type)};
    test_scene *scene = site.scene;
    site.url = broker_url_as("guest", "guest", site.vhost.text);
    client_delete(scene->client, scene->queue.text);
    client_close(scene->client);
    scene->client = client_connect(site.url.text);
    scene->queue = format_name("orders");
    scene->dlq = format_name("orders.dlq");
    scene_reset_options(scene, site.url.text);
    scene_fixed_delay(scene, 1, 20);
    return site;
}

void site_free(test_site *site) {
    scene_free(site->scene);
    api_delete_vhost(site->vhost.text);
}

void site_start(test_site *site) {
    test_scene *scene = site->scene;
    scene->consumer =
        consumer_start(scene->way, site->url.text, "orders", scene->options, scene->journal);
}

test_name site_await(test_site *site, rmqr_event_type type, const char *words) {
    for (int nth = 1;; nth++) {
        test_name text = journal_await_event(site->scene->journal, type, nth).text;
        if (strstr(text.text, words))
            return text;
    }
}
