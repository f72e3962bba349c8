/* Binds the plan's stages to an arena and runs them, as backend/executor.py does. */

#include "runtime.h"

#include <sched.h>

unsigned char *locate(const instance *t, place at, word team) {
    const block *home = &plan.blocks.rows[at.block];
    unsigned char *base = home->is_in_library ? (unsigned char *)plan_data : t->arena;
    return base + home->start + team * home->team_stride + at.offset;
}

static void bind_team(instance *t, const stage *s, word team) {
    word *arguments = words_in(t, s->arguments) + team * s->words.count;
    word *row = words_in(t, s->table) + team * s->calls.count * RUNNER_CALL_WORDS;
    memcpy(arguments, s->words.rows, s->words.count * WORD_BYTES);
    EACH(relocation, r, s->relocations) arguments[r->word] += address(locate(t, (place){r->block, 0}, team));
    EACH(call, c, s->calls) {
        row[RUNNER_KERNEL] = (word)c->kernel;
        row[RUNNER_ARGUMENTS] = address(arguments + c->first_word);
        row[RUNNER_PARTS] = c->parts;
        row[RUNNER_CADENCE] = c->cadence;
        row += RUNNER_CALL_WORDS;
    }
}

/* The arena must be all zeros. */
void bind_plan(instance *t) {
    EACH(filling, f, plan.fillings) {
        for (size_t team = 0; team < f->copies; team++) memcpy(locate(t, f->to, team), plan_data + f->data, f->bytes);
    }
    EACH(stage, s, plan.stages) {
        word *header = words_in(t, s->header);
        header[RUNNER_NEXT] = s->is_last ? 0 : address(words_in(t, s[1].header));
        header[RUNNER_TABLE] = address(words_in(t, s->table));
        header[RUNNER_CALLS] = s->calls.count;
        header[RUNNER_TEAMS] = s->teams;
        header[RUNNER_MEMBERS] = s->members;
        header[RUNNER_MICRO_BATCH] = s->micro_batch;
        header[RUNNER_SAMPLE_TEAMS] = s->sample_teams;
        header[RUNNER_GROUP] = s->group;
        header[RUNNER_SIGNALS] = address(words_in(t, s->signals));
        header[RUNNER_YIELD] = (word)sched_yield;
        for (word team = 0; team < s->teams; team++) bind_team(t, s, team);
    }
}

void run_chain(instance *t, size_t first_stage, word invocations) {
    word chain[RUNNER_CHAIN_WORDS];
    chain[RUNNER_RUN_THREAD] = (word)RUN_THREAD_OF_JOB;
    chain[RUNNER_STAGE] = address(words_in(t, plan.stages.rows[first_stage].header));
    chain[RUNNER_LAUNCHER] = (word)launch;
    chain[RUNNER_POOL] = address(words_in(t, plan.pool));
    RUN_STAGES(chain, invocations);
}
