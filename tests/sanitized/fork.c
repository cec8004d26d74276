/* libvirt forks the engine and allocates in the child, as glibc's malloc allows. GCC 12's
 * AddressSanitizer does not: a lock that another thread held at the fork is never released, and the
 * child hangs. So the allocator is locked across a fork, and the child, which is about to become
 * another program, keeps no stack traces, whose table has locks too. */
#include <pthread.h>

void asan_lock_allocator(void) __asm__("_ZN6__lsan13LockAllocatorEv");
void asan_unlock_allocator(void) __asm__("_ZN6__lsan15UnlockAllocatorEv");
void asan_set_trace_depth(unsigned frames) __asm__("_ZN6__asan20SetMallocContextSizeEj");

static void enter_child(void)
{
    asan_unlock_allocator();
    asan_set_trace_depth(0);
}

__attribute__((constructor)) static void forks_guard(void)
{
    pthread_atfork(asan_lock_allocator, asan_unlock_allocator, enter_child);
}
