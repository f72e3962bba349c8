/* Owns a pool of kernels/machine/pool.py: starts its threads, and supplies their semaphores. */

#include "runtime.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <unistd.h>

static void wait_for(sem_t *semaphore, word blocks) {
    (void)blocks;
    while (sem_wait(semaphore) && errno == EINTR) {}
}

static void *serve(void *slot) {
    SERVE(slot);
    return NULL;
}

int start_threads(instance *t) {
    word *pool = words_in(t, plan.pool);
    pool[POOL_WAIT] = (word)wait_for;
    pool[POOL_WAKE] = (word)sem_post;
    pool[POOL_YIELD] = (word)sched_yield;
    t->process = getpid();

    /* The threads inherit this mask, so the program's signals never come to them. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (t->started = 1; t->started < THREAD_COUNT; t->started++) {
        word *slot = pool + t->started * POOL_SLOT_WORDS;
        sem_t *semaphore = &t->semaphores[t->started];
        slot[POOL_OWNER] = address(pool);
        slot[POOL_NUMBER] = t->started;
        slot[POOL_SEMAPHORE] = address(semaphore);
        if (sem_init(semaphore, 0, 0) || pthread_create(&t->threads[t->started], NULL, serve, slot)) break;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return t->started == THREAD_COUNT;
}

void stop_threads(instance *t) {
    if (t->process != getpid()) return; /* a forked child has none of them, and has done their shares itself */
    CALL_INTO_ROUND(words_in(t, plan.pool), t->started, POOL_LAST_ROUND);
    for (int number = 1; number < t->started; number++) {
        pthread_join(t->threads[number], NULL);
        sem_destroy(&t->semaphores[number]);
    }
}

/* Not the runner's own launcher, which keeps its pool in a global that two trainers would share. */
void launch(word *pool, word *job) { SHARE_OUT(pool, job[RUNNER_RUN_THREAD], address(job), job[RUNNER_THREADS]); }
