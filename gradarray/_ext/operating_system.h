/* All that the extension asks of the operating system: threads, shared libraries and signals. */
#ifndef GRADARRAY_OPERATING_SYSTEM_H
#define GRADARRAY_OPERATING_SYSTEM_H

#include <Python.h>
#include <signal.h>

typedef void (*ga_routine)(void);

/* The kernels keep their tiles on the stack, and a thread of musl's gets only 128 KB. */
#define GA_STACK_BYTES (2 << 20)

#ifdef _WIN32

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#define GA_ON_WINDOWS 1

typedef SRWLOCK ga_mutex;
#define ga_mutex_init(mutex) InitializeSRWLock(mutex)
#define ga_lock(mutex) AcquireSRWLockExclusive(mutex)
#define ga_try_lock(mutex) (TryAcquireSRWLockExclusive(mutex) != 0)
#define ga_unlock(mutex) ReleaseSRWLockExclusive(mutex)

typedef CONDITION_VARIABLE ga_condition;
#define ga_condition_init(condition) InitializeConditionVariable(condition)
#define ga_wait(condition, mutex) SleepConditionVariableSRW(condition, mutex, INFINITE, 0)
#define ga_wake_one(condition) WakeConditionVariable(condition)

static DWORD WINAPI ga_enter_thread(void *routine) {
    ((ga_routine)routine)();
    return 0;
}

static inline int ga_start_thread(ga_routine routine) {
    HANDLE thread = CreateThread(NULL, GA_STACK_BYTES, ga_enter_thread, (void *)routine,
                                 STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    return thread != NULL && CloseHandle(thread);
}

#define ga_after_fork(routine) ((void)(routine))

/* Only GNU's OpenMP runtime is ever looked for, and torch has another one here. */
#define ga_find_symbol(library, name) NULL

/* Signals are held in Python's table of handlers here (see interrupts.pyx). That takes the place
 * of another library's C handler, which is all that is left to save and restore. The calls go
 * through Python, since the extension may be linked with another C runtime than Python is. */
typedef PyOS_sighandler_t ga_handler;

#define ga_displace_handler(number, ours, saved) (*(saved) = PyOS_setsig(number, SIG_GET))

static inline void ga_restore_handler(int number, PyOS_sighandler_t ours, ga_handler *saved) {
    ga_handler found = PyOS_setsig(number, SIG_GET);
    if (found != SIG_DFL && found != SIG_IGN && *saved != SIG_DFL && *saved != SIG_IGN)
        PyOS_setsig(number, *saved);
}

#define ga_send_again(number) PyErr_SetInterruptEx(number)

#else

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#define GA_ON_WINDOWS 0

typedef pthread_mutex_t ga_mutex;
#define ga_mutex_init(mutex) pthread_mutex_init(mutex, NULL)
#define ga_lock(mutex) pthread_mutex_lock(mutex)
#define ga_try_lock(mutex) (pthread_mutex_trylock(mutex) == 0)
#define ga_unlock(mutex) pthread_mutex_unlock(mutex)

typedef pthread_cond_t ga_condition;
#define ga_condition_init(condition) pthread_cond_init(condition, NULL)
#define ga_wait(condition, mutex) pthread_cond_wait(condition, mutex)
#define ga_wake_one(condition) pthread_cond_signal(condition)

static void *ga_enter_thread(void *routine) {
    ((ga_routine)routine)();
    return NULL;
}

static inline int ga_start_thread(ga_routine routine) {
    pthread_t thread;
    pthread_attr_t settings;
    size_t stack_bytes = 0;
    if (pthread_attr_init(&settings) != 0) return 0;
    pthread_attr_setdetachstate(&settings, PTHREAD_CREATE_DETACHED);
    pthread_attr_getstacksize(&settings, &stack_bytes);
    if (stack_bytes < GA_STACK_BYTES) pthread_attr_setstacksize(&settings, GA_STACK_BYTES);
    int error = pthread_create(&thread, &settings, ga_enter_thread, (void *)routine);
    pthread_attr_destroy(&settings);
    return error == 0;
}

#define ga_after_fork(routine) pthread_atfork(NULL, NULL, routine)

static inline void *ga_find_symbol(const char *library, const char *name) {
    void *handle = dlopen(library, RTLD_LAZY);
    return handle == NULL ? NULL : dlsym(handle, name);
}

typedef struct sigaction ga_handler;

static inline void ga_displace_handler(int number, PyOS_sighandler_t ours, ga_handler *saved) {
    ga_handler action = {.sa_handler = ours, .sa_flags = SA_RESTART};
    sigaction(number, &action, saved);
}

/* A handler that was installed meanwhile stays. */
static inline void ga_restore_handler(int number, PyOS_sighandler_t ours, ga_handler *saved) {
    ga_handler found;
    sigaction(number, saved, &found);
    if (found.sa_handler != ours) sigaction(number, &found, NULL);
}

#define ga_send_again(number) kill(getpid(), number)

#endif
#endif
