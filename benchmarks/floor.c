/* The least that a client can do: keep STREAMS requests in flight and read() the replies, parsing and timing nothing.
 *
 *   cc -O2 -o floor floor.c
 *   ./floor PORT STREAMS REQUESTS OUTPUT_TOKENS
 */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc != 5) return fputs("usage: floor PORT STREAMS REQUESTS OUTPUT_TOKENS\n", stderr), 2;
    int streams = atoi(argv[2]), requests = atoi(argv[3]), sent = 0, ended = 0, poller = epoll_create1(0);
    struct sockaddr_in address = {AF_INET, htons(atoi(argv[1])), {htonl(INADDR_LOOPBACK)}, {0}};
    static const char end[] = "\r\n0\r\n\r\n";
    static char body[64], request[256], data[65536];
    int body_length = sprintf(body, "{\"max_tokens\":%d}", atoi(argv[4]));
    int length = sprintf(request, "POST /v1/chat/completions HTTP/1.1\r\ncontent-length: %d\r\n\r\n%s", body_length, body);

    for (; sent < streams && sent < requests; sent++) {
        int fd = socket(AF_INET, SOCK_STREAM, 0);
        if (connect(fd, (void *)&address, sizeof address) || write(fd, request, length) != length)
            return perror("connect"), 1;
        epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}});
    }
    while (ended < requests) {
        struct epoll_event ready[1024];
        for (int i = 0, n = epoll_wait(poller, ready, 1024, -1); i < n; i++) {
            ssize_t got = read(ready[i].data.fd, data, sizeof data), tail = sizeof end - 1;
            if (got <= 0) return fputs("the server closed a connection\n", stderr), 1;
            if (got < tail || memcmp(data + got - tail, end, tail)) continue;
            ended++;
            if (sent++ < requests && write(ready[i].data.fd, request, length) != length) return perror("write"), 1;
        }
    }
}
