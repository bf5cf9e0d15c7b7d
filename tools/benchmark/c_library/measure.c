/* Runs a program, and prints the kB that it held at most. A child of Python would count Python's too. */
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **arguments) {
    struct rusage usage;
    int status;
    if (!fork()) return freopen("/dev/null", "w", stdout), execv(arguments[1], arguments + 1);
    wait3(&status, 0, &usage);
    return printf("%ld", usage.ru_maxrss), status != 0;
}
