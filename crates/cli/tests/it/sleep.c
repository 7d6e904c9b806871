/* Preloaded, it puts the wall clock an hour ahead once the file $SLEEP_MARK exists. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    const char *mark = getenv("SLEEP_MARK");
    if (clock == CLOCK_REALTIME && mark && access(mark, F_OK) == 0) time->tv_sec += 3600;
    return result;
}
