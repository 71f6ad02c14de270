"""The numbers of the system calls that Lulu names, from the kernel's unistd headers."""

import functools
import os

MACHINE = os.uname().machine

# The AUDIT_ARCH value of each, in the order of the columns below.
ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}

# Name, x86_64, aarch64. A dash: that architecture has only the call's newer form.
TABLE = """
    read                      0   63   readlink                 89    -   fadvise64               221  223
    write                     1   64   chmod                    90    -   timer_create            222  107
    open                      2    -   fchmod                   91   52   timer_settime           223  110
    close                     3   57   chown                    92    -   timer_gettime           224  108
    stat                      4    -   fchown                   93   55   timer_getoverrun        225  109
    fstat                     5   80   lchown                   94    -   timer_delete            226  111
    lstat                     6    -   umask                    95  166   clock_gettime           228  113
    poll                      7    -   gettimeofday             96  169   clock_getres            229  114
    lseek                     8   62   getrlimit                97  163   clock_nanosleep         230  115
    mmap                      9  222   getrusage                98  165   exit_group              231   94
    mprotect                 10  226   sysinfo                  99  179   epoll_wait              232    -
    munmap                   11  215   times                   100  153   epoll_ctl               233   21
    brk                      12  214   getuid                  102  174   tgkill                  234  131
    rt_sigaction             13  134   getgid                  104  176   mbind                   237  235
    rt_sigprocmask           14  135   setuid                  105  146   set_mempolicy           238  237
    rt_sigreturn             15  139   setgid                  106  144   get_mempolicy           239  236
    ioctl                    16   29   geteuid                 107  175   waitid                  247   95
    pread64                  17   67   getegid                 108  177   ioprio_set              251   30
    pwrite64                 18   68   setpgid                 109  154   ioprio_get              252   31
    readv                    19   65   getppid                 110  173   inotify_init            253    -
    writev                   20   66   getpgrp                 111    -   inotify_add_watch       254   27
    access                   21    -   setsid                  112  157   inotify_rm_watch        255   28
    pipe                     22    -   setreuid                113  145   openat                  257   56
    select                   23    -   setregid                114  143   mkdirat                 258   34
    sched_yield              24  124   getgroups               115  158   mknodat                 259   33
    mremap                   25  216   setgroups               116  159   fchownat                260   54
    msync                    26  227   setresuid               117  147   newfstatat              262   79
    mincore                  27  232   getresuid               118  148   unlinkat                263   35
    madvise                  28  233   setresgid               119  149   renameat                264   38
    shmget                   29  194   getresgid               120  150   linkat                  265   37
    shmat                    30  196   getpgid                 121  155   symlinkat               266   36
    shmctl                   31  195   setfsuid                122  151   readlinkat              267   78
    dup                      32   23   setfsgid                123  152   fchmodat                268   53
    dup2                     33    -   getsid                  124  156   faccessat               269   48
    pause                    34    -   capget                  125   90   pselect6                270   72
    nanosleep                35  101   capset                  126   91   ppoll                   271   73
    getitimer                36  102   rt_sigpending           127  136   set_robust_list         273   99
    alarm                    37    -   rt_sigtimedwait         128  137   splice                  275   76
    setitimer                38  103   rt_sigqueueinfo         129  138   tee                     276   77
    getpid                   39  172   rt_sigsuspend           130  133   sync_file_range         277   84
    sendfile                 40   71   sigaltstack             131  132   utimensat               280   88
    socket                   41  198   mknod                   133    -   epoll_pwait             281   22
    connect                  42  203   personality             135   92   signalfd                282    -
    accept                   43  202   statfs                  137   43   timerfd_create          283   85
    sendto                   44  206   fstatfs                 138   44   eventfd                 284    -
    recvfrom                 45  207   getpriority             140  141   fallocate               285   47
    sendmsg                  46  211   setpriority             141  140   timerfd_settime         286   86
    recvmsg                  47  212   sched_setparam          142  118   timerfd_gettime         287   87
    shutdown                 48  210   sched_getparam          143  121   accept4                 288  242
    bind                     49  200   sched_setscheduler      144  119   signalfd4               289   74
    listen                   50  201   sched_getscheduler      145  120   eventfd2                290   19
    getsockname              51  204   sched_get_priority_max  146  125   epoll_create1           291   20
    getpeername              52  205   sched_get_priority_min  147  126   dup3                    292   24
    socketpair               53  199   sched_rr_get_interval   148  127   pipe2                   293   59
    setsockopt               54  208   mlock                   149  228   inotify_init1           294   26
    getsockopt               55  209   munlock                 150  229   preadv                  295   69
    clone                    56  220   mlockall                151  230   pwritev                 296   70
    fork                     57    -   munlockall              152  231   rt_tgsigqueueinfo       297  240
    vfork                    58    -   prctl                   157  167   recvmmsg                299  243
    execve                   59  221   arch_prctl              158    -   prlimit64               302  261
    exit                     60   93   setrlimit               160  164   syncfs                  306  267
    wait4                    61  260   gettid                  186  178   sendmmsg                307  269
    kill                     62  129   readahead               187  213   getcpu                  309  168
    uname                    63  160   setxattr                188    5   sched_setattr           314  274
    semget                   64  190   lsetxattr               189    6   sched_getattr           315  275
    semop                    65  193   fsetxattr               190    7   renameat2               316  276
    semctl                   66  191   getxattr                191    8   seccomp                 317  277
    shmdt                    67  197   lgetxattr               192    9   getrandom               318  278
    fcntl                    72   25   fgetxattr               193   10   memfd_create            319  279
    flock                    73   32   listxattr               194   11   execveat                322  281
    fsync                    74   82   llistxattr              195   12   membarrier              324  283
    fdatasync                75   83   flistxattr              196   13   mlock2                  325  284
    truncate                 76   45   removexattr             197   14   copy_file_range         326  285
    ftruncate                77   46   lremovexattr            198   15   preadv2                 327  286
    getdents                 78    -   fremovexattr            199   16   pwritev2                328  287
    getcwd                   79   17   tkill                   200  130   pkey_mprotect           329  288
    chdir                    80   49   time                    201    -   pkey_alloc              330  289
    fchdir                   81   50   futex                   202   98   pkey_free               331  290
    rename                   82    -   sched_setaffinity       203  122   statx                   332  291
    mkdir                    83    -   sched_getaffinity       204  123   rseq                    334  293
    rmdir                    84    -   epoll_create            213    -   close_range             436  436
    creat                    85    -   getdents64              217   61   faccessat2              439  439
    link                     86    -   set_tid_address         218   96   epoll_pwait2            441  441
    unlink                   87    -   restart_syscall         219  128   futex_waitv             449  449
    symlink                  88    -   semtimedop              220  192
"""


@functools.cache
def numbers(machine: str) -> dict[str, int]:
    words = TABLE.split()
    column = words[1 + list(ARCHITECTURES).index(machine) :: 3]
    return {name: int(number) for name, number in zip(words[::3], column, strict=True) if number != "-"}


@functools.cache
def names(machine: str) -> dict[int, str]:
    return {number: name for name, number in numbers(machine).items()}
