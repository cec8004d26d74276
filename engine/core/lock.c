/* Each key that is in use has a line. Whoever changes a line hands the turn on, and wakes only the
 * waiter that gets it. */
#include "engine/core/lock.h"

#include "cow-store/base/scope.h"
#include "engine/host/deadline.h"

#define SEIZED "cancelled by a forced stop or removal"

enum {
    POLL_MS = 50,
    SEIZE_GRACE_US = G_USEC_PER_SEC,
};

typedef struct {
    char *key;
    Turn *holder;
    Turn *borrower;
    int64_t lent_from_us;             /* INT64_MAX unless the holder lends */
    GQueue waiters[TURN_SEIZING + 1]; /* by kind, in order of arrival */
} Line;

struct Turns {
    pthread_mutex_t lock;
    pthread_cond_t emptied;
    GHashTable *lines; /* key -> Line */
};

struct Turn {
    Turns *turns;
    Line *line;
    TurnKind kind;
    int64_t arrived_us;
    Task *task;
    bool borrowed;
    pthread_cond_t changed;
};

static void line_free(void *data)
{
    Line *line = data;
    g_free(line->key);
    g_free(line);
}

Turns *turns_new(void)
{
    Turns *turns = g_new(Turns, 1);
    *turns = (Turns){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .emptied = PTHREAD_COND_INITIALIZER,
        .lines = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, line_free),
    };
    return turns;
}

void turns_free(Turns *turns)
{
    g_hash_table_unref(turns->lines);
    g_free(turns);
}

/* The static functions from here on need the lock. */

static Line *line_find_or_add(Turns *turns, const char *key)
{
    Line *line = g_hash_table_lookup(turns->lines, key);
    if (line)
        return line;
    line = g_new(Line, 1);
    *line = (Line){.key = g_strdup(key), .lent_from_us = INT64_MAX};
    g_hash_table_insert(turns->lines, line->key, line);
    return line;
}

static TurnKind line_next_kind(Line *line)
{
    if (line->waiters[TURN_SEIZING].length > 0)
        return TURN_SEIZING;
    if (line->waiters[TURN_ASSISTING].length > 0)
        return TURN_ASSISTING;
    const Turn *plain = g_queue_peek_head(&line->waiters[TURN_IN_ORDER]);
    const Turn *borrowing = g_queue_peek_head(&line->waiters[TURN_BORROWING]);
    return !borrowing || (plain && plain->arrived_us <= borrowing->arrived_us) ? TURN_IN_ORDER
                                                                               : TURN_BORROWING;
}

static Turn *line_call(Line *line, TurnKind kind)
{
    Turn *turn = g_queue_pop_head(&line->waiters[kind]);
    if (turn) {
        turn->borrowed = line->holder != NULL;
        pthread_cond_signal(&turn->changed);
    }
    return turn;
}

static void interrupt(Turn *turn, const char *reason)
{
    if (turn && turn->task)
        task_interrupt(turn->task, reason);
}

static void line_interrupt(Line *line, const char *reason)
{
    interrupt(line->holder, reason);
    interrupt(line->borrower, reason);
}

static void line_advance(Line *line)
{
    const Turn *seizer = g_queue_peek_head(&line->waiters[TURN_SEIZING]);
    int64_t now_us = g_get_monotonic_time();
    if (!line->holder) {
        line->holder = line_call(line, line_next_kind(line));
    } else if (seizer) {
        if (line->holder->kind != TURN_SEIZING && now_us - seizer->arrived_us >= SEIZE_GRACE_US)
            line_interrupt(line, SEIZED);
    } else if (!line->borrower && line->lent_from_us != INT64_MAX) {
        line->borrower = line_call(line, TURN_ASSISTING);
        if (!line->borrower && now_us >= line->lent_from_us)
            line->borrower = line_call(line, TURN_BORROWING);
    }
}

static bool has_come(const Turn *turn)
{
    return turn->line->holder == turn || turn->line->borrower == turn;
}

Turn *turn_join(Turns *turns, const char *key, TurnKind kind, Task *task, GError **error)
{
    LOCK_SCOPE(&turns->lock);
    Line *line = line_find_or_add(turns, key);
    if (task && line->waiters[kind].length >= TURN_WAITERS_MAX) {
        fail(error, TINE_ERROR_EXHAUSTED, "%d calls are waiting for it already; try again later",
             TURN_WAITERS_MAX);
        return NULL;
    }
    Turn *turn = g_new(Turn, 1);
    *turn = (Turn){
        .turns = turns,
        .line = line,
        .kind = kind,
        .arrived_us = g_get_monotonic_time(),
        .task = task,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    g_queue_push_tail(&line->waiters[kind], turn);
    line_advance(line);
    return turn;
}

bool turn_poll(Turn *turn)
{
    struct timespec deadline = deadline_after(POLL_MS);
    LOCK_SCOPE(&turn->turns->lock);
    if (!has_come(turn))
        line_advance(turn->line); /* a loan or an interruption may have fallen due */
    if (!has_come(turn))
        deadline_wait(&deadline, &turn->changed, &turn->turns->lock);
    return has_come(turn);
}

Turn *turn_take(Turns *turns, const char *key, Task *task, GError **error)
{
    g_autoptr(Turn) turn = turn_join(turns, key, TURN_IN_ORDER, task, error);
    while (turn && task_check(task, error))
        if (turn_poll(turn))
            return g_steal_pointer(&turn);
    return NULL;
}

void turn_end(Turn *turn)
{
    Turns *turns = turn->turns;
    Line *line = turn->line;
    LOCK_SCOPE(&turns->lock);
    if (line->holder == turn) {
        g_assert(line->lent_from_us == INT64_MAX);
        line->holder = NULL;
    } else if (line->borrower == turn) {
        line->borrower = NULL;
        pthread_cond_signal(&line->holder->changed);
    } else {
        g_queue_remove(&line->waiters[turn->kind], turn);
    }
    pthread_cond_destroy(&turn->changed);
    g_free(turn);

    line_advance(line);
    if (!line->holder) {
        g_hash_table_remove(turns->lines, line->key);
        pthread_cond_broadcast(&turns->emptied);
    }
}

void turn_lend(Turn *turn, unsigned delay_ms)
{
    if (!turn)
        return;
    LOCK_SCOPE(&turn->turns->lock);
    g_assert(turn->line->holder == turn);
    turn->line->lent_from_us = g_get_monotonic_time() + (int64_t)delay_ms * 1000;
}

void turn_reclaim(Turn *turn)
{
    if (!turn)
        return;
    LOCK_SCOPE(&turn->turns->lock);
    turn->line->lent_from_us = INT64_MAX;
    while (turn->line->borrower)
        pthread_cond_wait(&turn->changed, &turn->turns->lock);
}

bool turn_is_borrowed(const Turn *turn)
{
    return turn->borrowed;
}

void turn_set_task(Turn *turn, Task *task)
{
    LOCK_SCOPE(&turn->turns->lock);
    turn->task = task;
}

void turns_drain(Turns *turns, unsigned grace_ms)
{
    struct timespec deadline = deadline_after(grace_ms);
    LOCK_SCOPE(&turns->lock);
    while (g_hash_table_size(turns->lines) > 0) {
        if (deadline_wait(&deadline, &turns->emptied, &turns->lock))
            continue;
        GHashTableIter iterator;
        g_hash_table_iter_init(&iterator, turns->lines);
        for (void *line; g_hash_table_iter_next(&iterator, NULL, &line);)
            line_interrupt(line, "the engine was stopped");
        deadline = deadline_after(POLL_MS);
    }
}
