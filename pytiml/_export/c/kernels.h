/* Gives plan.c one of the kernels, which are all static, under a name of this export's own. */
#define EXPORT_KERNEL(Name)                                                                               \
    static ptrdiff_t Name##_cut(const void *k, const struct Pass *now) { return Name##_tasks(k, now); }   \
    static void Name##_call(const void *k, const struct Task *task) { Name##_run(k, task); }              \
    __attribute__((visibility("hidden")))                                                                 \
    const struct CType model_kernel_##Name = {.size = sizeof(struct Name), .tasks = Name##_cut, .run = Name##_call}
