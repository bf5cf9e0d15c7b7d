/* Who the workers are: the caller's threads, or a pool of pthreads. */

enum { POOL_SPINS = 100000 }; /* of an idle thread before it sleeps, since the next run often follows at once */

static void *serve(void *instance) {
    model *m = instance;
    struct pool *pool = &m->pool;
    int worker = __sync_add_and_fetch(&pool->numbered, 1);
    for (ptrdiff_t seen = 0;; seen++) {
        for (int spin = 0; spin < POOL_SPINS && __atomic_load_n(&pool->round, __ATOMIC_ACQUIRE) == seen; spin++) relax();
        if (__atomic_load_n(&pool->round, __ATOMIC_ACQUIRE) == seen) {
            pthread_mutex_lock(&pool->mutex);
            while (pool->round == seen) pthread_cond_wait(&pool->woken, &pool->mutex);
            pthread_mutex_unlock(&pool->mutex);
        }
        if (pool->stops) return NULL;
        model_work(m, worker, m->workers);
        __sync_add_and_fetch(&pool->finished, 1);
    }
}

static void wake(struct pool *pool) {
    pthread_mutex_lock(&pool->mutex);
    __atomic_store_n(&pool->round, pool->round + 1, __ATOMIC_RELEASE);
    pthread_mutex_unlock(&pool->mutex);
    pthread_cond_broadcast(&pool->woken);
}

static void run_on_pool(void *context, model *m, int workers) {
    struct pool *pool = context;
    wake(pool);
    model_work(m, 0, workers);
    wait_until(&pool->finished, pool->round * pool->started);
}

int model_stop_threads(model *m) {
    if (!is_instance(m)) return MODEL_BAD_POINTER;
    struct pool *pool = &m->pool;
    if (m->runner == run_on_pool) {
        pool->stops = 1;
        wake(pool);
        for (ptrdiff_t i = 0; i < pool->started; i++) pthread_join(pool->threads[i], NULL);
        pthread_cond_destroy(&pool->woken);
        pthread_mutex_destroy(&pool->mutex);
        memset(pool, 0, sizeof *pool);
    }
    m->runner = NULL, m->workers = 1;
    return MODEL_NO_ERROR;
}

int model_use_threads(model *m, int workers, model_runner *runner, void *context) {
    if (!is_instance(m)) return MODEL_BAD_POINTER;
    if (workers < 1) return MODEL_BAD_WORKERS;
    model_stop_threads(m);
    m->runner = runner, m->context = context;
    m->workers = !runner ? 1 : workers < MODEL_MAX_THREADS ? workers : MODEL_MAX_THREADS;
    return MODEL_NO_ERROR;
}

int model_start_threads(model *m, int workers) {
    int error = model_use_threads(m, workers, run_on_pool, NULL);
    if (error) return error;
    struct pool *pool = m->context = &m->pool;
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->woken, NULL);
    for (; pool->started < m->workers - 1; pool->started++)
        if (pthread_create(&pool->threads[pool->started], NULL, serve, m)) {
            model_stop_threads(m);
            return MODEL_NO_THREAD;
        }
    return MODEL_NO_ERROR;
}
