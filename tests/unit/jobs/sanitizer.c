/* ThreadSanitizer cannot see GLib's own locks and reference counts. This tells it of the order that
 * a thread pool and a last reference give, and has it pass over what GLib allocates and frees. */
#include <glib.h>

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define RELEASE(address) __tsan_release(address)
#define ACQUIRE(address) __tsan_acquire(address)
#else
#define RELEASE(address) (void)(address)
#define ACQUIRE(address) (void)(address)
#endif

typedef struct {
    GFunc function;
    void *data;
    char pushed, finished; /* only their addresses are used */
} Pool;

static _Thread_local GDestroyNotify clear_box;

static void run_in_pool(void *item, void *data)
{
    Pool *pool = data;
    ACQUIRE(&pool->pushed);
    pool->function(item, pool->data);
    RELEASE(&pool->finished);
}

static void acquire_and_clear(void *box)
{
    ACQUIRE(box);
    clear_box(box);
}

/* The linker and the sanitizer choose these names. */
/* NOLINTBEGIN(*-identifier*,cert-dcl*) */
__typeof__(g_thread_pool_new) __real_g_thread_pool_new, __wrap_g_thread_pool_new;
__typeof__(g_thread_pool_push) __real_g_thread_pool_push, __wrap_g_thread_pool_push;
__typeof__(g_thread_pool_free) __real_g_thread_pool_free, __wrap_g_thread_pool_free;
__typeof__(g_atomic_rc_box_release_full) __real_g_atomic_rc_box_release_full,
    __wrap_g_atomic_rc_box_release_full;
const char *__tsan_default_suppressions(void);

GThreadPool *__wrap_g_thread_pool_new(GFunc function, void *data, int max_threads,
                                      gboolean exclusive, GError **error)
{
    Pool *pool = g_memdup2(&(Pool){.function = function, .data = data}, sizeof *pool);
    return __real_g_thread_pool_new(run_in_pool, pool, max_threads, exclusive, error);
}

gboolean __wrap_g_thread_pool_push(GThreadPool *threads, void *item, GError **error)
{
    RELEASE(&((Pool *)threads->user_data)->pushed);
    return __real_g_thread_pool_push(threads, item, error);
}

void __wrap_g_thread_pool_free(GThreadPool *threads, gboolean immediate, gboolean wait)
{
    g_autofree Pool *pool = threads->user_data;
    g_assert_true(wait);
    __real_g_thread_pool_free(threads, immediate, wait);
    ACQUIRE(&pool->finished);
}

void __wrap_g_atomic_rc_box_release_full(void *box, GDestroyNotify clear)
{
    RELEASE(box);
    clear_box = clear;
    __real_g_atomic_rc_box_release_full(box, acquire_and_clear);
}

const char *__tsan_default_suppressions(void)
{
    return "called_from_lib:libglib-2.0.so\n";
}
/* NOLINTEND(*-identifier*,cert-dcl*) */
