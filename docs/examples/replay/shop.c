/* A web shop with a race, and two customers who run into it. Usage: shop ADDRESS PORT
 *
 * Each order reads the stock, asks the bank at that address to approve, and then writes the stock.
 */
#include <arpa/inet.h>
#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

static struct sockaddr_in bank, shop;
static int listener;
static _Atomic int stock = 1;

/* Returns the body of the answer, which lies in `buffer`. */
static const char *get(const struct sockaddr_in *server, char *buffer, size_t size)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(fd, (const struct sockaddr *)server, sizeof *server) < 0)
        err(1, "cannot connect");
    dprintf(fd, "GET / HTTP/1.0\r\n\r\n");
    ssize_t length = recv(fd, buffer, size - 1, MSG_WAITALL);
    close(fd);
    buffer[length > 0 ? length : 0] = '\0';
    const char *gap = strstr(buffer, "\r\n\r\n");
    return gap ? gap + 4 : "";
}

static void *serve_order(void *unused)
{
    char buffer[1024];
    int fd = accept(listener, NULL, NULL);
    unsigned order;
    struct timespec now;
    if (read(fd, buffer, sizeof buffer) <= 0 || getrandom(&order, sizeof order, 0) < 0)
        err(1, "cannot take an order");
    clock_gettime(CLOCK_REALTIME, &now);
    usleep(order % 100000); /* other work */

    dprintf(fd, "HTTP/1.0 200 OK\r\n\r\norder %08x at %ld.%09ld: ", order, now.tv_sec, now.tv_nsec);
    int seen = stock;
    if (seen > 0) {
        dprintf(fd, "sold, %s", get(&bank, buffer, sizeof buffer));
        stock = seen - 1;
    } else {
        dprintf(fd, "out of stock");
    }
    close(fd);
    return NULL;
}

static void *place_order(void *customer)
{
    char buffer[1024];
    printf("%s: %s\n", (const char *)customer, get(&shop, buffer, sizeof buffer));
    return NULL;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        errx(2, "usage: shop ADDRESS PORT");
    long port = strtol(argv[2], NULL, 10);
    bank = (struct sockaddr_in){AF_INET, htons(port), {inet_addr(argv[1])}, {0}};
    shop = (struct sockaddr_in){AF_INET, htons(8080), {htonl(INADDR_LOOPBACK)}, {0}};
    listener = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(listener, (struct sockaddr *)&shop, sizeof shop) < 0 || listen(listener, 2) < 0)
        err(1, "cannot listen");

    pthread_t threads[4];
    pthread_create(&threads[0], NULL, serve_order, NULL);
    pthread_create(&threads[1], NULL, serve_order, NULL);
    pthread_create(&threads[2], NULL, place_order, "first");
    pthread_create(&threads[3], NULL, place_order, "second");
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    return 0;
}
