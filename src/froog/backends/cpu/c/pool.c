// The thread pool.
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#define MOST_THREADS 256
#define SPIN_SECONDS 0.002  // the next step usually comes at once, and waking a thread is slow

// Each thread starts on its own range of tasks, which keeps its data in its cache, and then helps the others.
typedef struct {
  _Alignas(128) atomic_llong next;
  int64_t end;
} Range;

static struct {
  Range ranges[MOST_THREADS];
  _Alignas(128) atomic_llong round;  // odd while workers may join in
  _Alignas(128) atomic_int working;
  _Alignas(128) atomic_int sleeping;
  Task *task;
  const Job *job;
  char *scratch;
  int64_t scratch_bytes, chunk;
  int team, started;
} pool;

// Two pools fight for the cores, since each spins after its work. So another library may lend us its OpenMP threads.
static _Thread_local void (*start_team)(void (*member)(void *), void *argument, unsigned threads, unsigned flags);
static int (*seat_in_team)(void);

void froog_borrow_threads(void *start, void *seat) { start_team = start, seat_in_team = seat; }

static pthread_mutex_t in_use = PTHREAD_MUTEX_INITIALIZER, bed = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t alarm_bell = PTHREAD_COND_INITIALIZER;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

// One turn of a wait. Now and then it yields, in case whoever we wait for needs this core.
static bool relax(unsigned turn) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
  if (turn % 128) return false;
  sched_yield();
  return true;
}

static void work(int self) {
  for (int other = 0; other < pool.team; other++) {
    Range *range = &pool.ranges[(self + other) % pool.team];
    while (atomic_load_explicit(&range->next, memory_order_relaxed) < range->end) {
      int64_t begin = atomic_fetch_add_explicit(&range->next, pool.chunk, memory_order_relaxed);
      if (begin >= range->end) break;
      pool.task(pool.job, begin, MIN(begin + pool.chunk, range->end), pool.scratch + self * pool.scratch_bytes);
    }
  }
}

static void borrowed_worker(void *unused) {
  int self = seat_in_team();
  if (self < pool.team) work(self);
}

static void wait_for_change(int64_t seen) {
  double start = 0;
  for (unsigned turn = 1; pool.round == seen; turn++) {
    if (!relax(turn)) continue;
    if (start == 0) start = now();
    if (now() - start < SPIN_SECONDS) continue;
    pthread_mutex_lock(&bed);
    pool.sleeping++;
    while (pool.round == seen) pthread_cond_wait(&alarm_bell, &bed);
    pool.sleeping--;
    pthread_mutex_unlock(&bed);
  }
}

static void *worker(void *number) {
  int self = (int)(intptr_t)number;
  for (int64_t seen = 0;;) {
    wait_for_change(seen);
    seen = pool.round;
    if (seen % 2 == 0) continue;
    pool.working++;
    if (pool.round == seen && self < pool.team) work(self);
    pool.working--;
  }
  return 0;
}

// A forked child has none of the threads, and perhaps a lock that one of them held.
static void forget_threads(void) {
  pool.started = 0;
  pool.working = 0;
  pool.sleeping = 0;
  pool.round = 0;
  start_team = 0;
  pthread_mutex_init(&in_use, 0);
  pthread_mutex_init(&bed, 0);
  pthread_cond_init(&alarm_bell, 0);
}

__attribute__((constructor)) static void on_load(void) { pthread_atfork(0, 0, forget_threads); }

static void start_workers(int count) {
  sigset_t all, before;  // signals such as Ctrl-C belong to Python's thread
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread;
  while (pool.started < count && !pthread_create(&thread, 0, worker, (void *)(intptr_t)(pool.started + 1))) {
    pthread_detach(thread);
    pool.started++;
  }
  pthread_sigmask(SIG_SETMASK, &before, 0);
}

static void work_with_own_threads(void) {
  if (pool.started < pool.team - 1) start_workers(pool.team - 1);
  pool.round++;
  if (pool.sleeping) {
    pthread_mutex_lock(&bed);
    pthread_cond_broadcast(&alarm_bell);
    pthread_mutex_unlock(&bed);
  }
  work(0);
  pool.round++;
  for (unsigned turn = 1; pool.working; turn++) relax(turn);
}

// No thread is given fewer than `grain` tasks at a time. Each gets `scratch_bytes` of `scratch`.
void froog_parallel(Task *task, const Job *job, int64_t tasks, int64_t grain, int64_t threads, char *scratch,
                    int64_t scratch_bytes) {
  int team = (int)MIN(MIN(threads, MOST_THREADS), tasks / grain);
  if (team < 2 || pthread_mutex_trylock(&in_use)) {
    task(job, 0, tasks, scratch);
    return;
  }
  pool.task = task, pool.job = job, pool.team = team;
  pool.scratch = scratch, pool.scratch_bytes = scratch_bytes;
  pool.chunk = MAX(grain, tasks / (team * 16));
  for (int member = 0; member < team; member++) {
    atomic_store_explicit(&pool.ranges[member].next, tasks * member / team, memory_order_relaxed);
    pool.ranges[member].end = tasks * (member + 1) / team;
  }
  if (start_team) start_team(borrowed_worker, 0, 0, 0);  // of the size that its owner chose
  else work_with_own_threads();
  pthread_mutex_unlock(&in_use);
}
