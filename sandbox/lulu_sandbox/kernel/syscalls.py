"""The numbers of the system calls that Lulu names, from the kernel's unistd headers."""

import functools
import os

MACHINE = os.uname().machine

# The AUDIT_ARCH value of each, in the order of the columns below.
ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}

# Name, x86_64, aarch64. A dash: that architecture has only the call's newer form.
TABLE = """
    read                      0   63   unlink                   87    -   restart_syscall         219  128
    write                     1   64   symlink                  88    -   fadvise64               221  223
    open                      2    -   readlink                 89    -   timer_create            222  107
    close                     3   57   chmod                    90    -   timer_settime           223  110
    stat                      4    -   fchmod                   91   52   timer_gettime           224  108
    fstat                     5   80   chown                    92    -   timer_getoverrun        225  109
    lstat                     6    -   fchown                   93   55   timer_delete            226  111
    poll                      7    -   lchown                   94    -   clock_gettime           228  113
    lseek                     8   62   umask                    95  166   clock_getres            229  114
    mmap                      9  222   gettimeofday             96  169   clock_nanosleep         230  115
    mprotect                 10  226   getrlimit                97  163   exit_group              231   94
    munmap                   11  215   getrusage                98  165   epoll_wait              232    -
    brk                      12  214   sysinfo                  99  179   epoll_ctl               233   21
    rt_sigaction             13  134   times                   100  153   tgkill                  234  131
    rt_sigprocmask           14  135   getuid                  102  174   mbind                   237  235
    rt_sigreturn             15  139   getgid                  104  176   set_mempolicy           238  237
    ioctl                    16   29   setuid                  105  146   get_mempolicy           239  236
    pread64                  17   67   setgid                  106  144   waitid                  247   95
    pwrite64                 18   68   geteuid                 107  175   openat                  257   56
    readv                    19   65   getegid                 108  177   mkdirat                 258   34
    writev                   20   66   setpgid                 109  154   mknodat                 259   33
    access                   21    -   getppid                 110  173   fchownat                260   54
    pipe                     22    -   getpgrp                 111    -   newfstatat              262   79
    select                   23    -   setsid                  112  157   unlinkat                263   35
    sched_yield              24  124   setreuid                113  145   renameat                264   38
    mremap                   25  216   setregid                114  143   linkat                  265   37
    msync                    26  227   getgroups               115  158   symlinkat               266   36
    mincore                  27  232   setresuid               117  147   readlinkat              267   78
    madvise                  28  233   getresuid               118  148   fchmodat                268   53
    dup                      32   23   setresgid               119  149   faccessat               269   48
    dup2                     33    -   getresgid               120  150   pselect6                270   72
    pause                    34    -   getpgid                 121  155   ppoll                   271   73
    nanosleep                35  101   getsid                  124  156   set_robust_list         273   99
    getitimer                36  102   capget                  125   90   splice                  275   76
    alarm                    37    -   rt_sigpending           127  136   tee                     276   77
    setitimer                38  103   rt_sigtimedwait         128  137   sync_file_range         277   84
    getpid                   39  172   rt_sigsuspend           130  133   utimensat               280   88
    sendfile                 40   71   sigaltstack             131  132   epoll_pwait             281   22
    socket                   41  198   mknod                   133    -   signalfd                282    -
    connect                  42  203   statfs                  137   43   timerfd_create          283   85
    accept                   43  202   fstatfs                 138   44   eventfd                 284    -
    sendto                   44  206   getpriority             140  141   fallocate               285   47
    recvfrom                 45  207   setpriority             141  140   timerfd_settime         286   86
    sendmsg                  46  211   sched_setparam          142  118   timerfd_gettime         287   87
    recvmsg                  47  212   sched_getparam          143  121   accept4                 288  242
    shutdown                 48  210   sched_setscheduler      144  119   signalfd4               289   74
    bind                     49  200   sched_getscheduler      145  120   eventfd2                290   19
    listen                   50  201   sched_get_priority_max  146  125   epoll_create1           291   20
    getsockname              51  204   sched_get_priority_min  147  126   dup3                    292   24
    getpeername              52  205   mlock                   149  228   pipe2                   293   59
    socketpair               53  199   munlock                 150  229   preadv                  295   69
    setsockopt               54  208   prctl                   157  167   pwritev                 296   70
    getsockopt               55  209   arch_prctl              158    -   recvmmsg                299  243
    clone                    56  220   setrlimit               160  164   prlimit64               302  261
    fork                     57    -   gettid                  186  178   sendmmsg                307  269
    vfork                    58    -   readahead               187  213   getcpu                  309  168
    execve                   59  221   setxattr                188    5   renameat2               316  276
    exit                     60   93   lsetxattr               189    6   seccomp                 317  277
    wait4                    61  260   fsetxattr               190    7   getrandom               318  278
    kill                     62  129   getxattr                191    8   memfd_create            319  279
    uname                    63  160   lgetxattr               192    9   execveat                322  281
    fcntl                    72   25   fgetxattr               193   10   membarrier              324  283
    flock                    73   32   listxattr               194   11   mlock2                  325  284
    fsync                    74   82   llistxattr              195   12   copy_file_range         326  285
    fdatasync                75   83   flistxattr              196   13   preadv2                 327  286
    truncate                 76   45   removexattr             197   14   pwritev2                328  287
    ftruncate                77   46   lremovexattr            198   15   pkey_mprotect           329  288
    getdents                 78    -   fremovexattr            199   16   pkey_alloc              330  289
    getcwd                   79   17   tkill                   200  130   pkey_free               331  290
    chdir                    80   49   time                    201    -   statx                   332  291
    fchdir                   81   50   futex                   202   98   rseq                    334  293
    rename                   82    -   sched_setaffinity       203  122   close_range             436  436
    mkdir                    83    -   sched_getaffinity       204  123   faccessat2              439  439
    rmdir                    84    -   epoll_create            213    -   epoll_pwait2            441  441
    creat                    85    -   getdents64              217   61   futex_waitv             449  449
    link                     86    -   set_tid_address         218   96
"""


@functools.cache
def numbers(machine: str) -> dict[str, int]:
    words = TABLE.split()
    column = words[1 + list(ARCHITECTURES).index(machine) :: 3]
    return {name: int(number) for name, number in zip(words[::3], column, strict=True) if number != "-"}


@functools.cache
def names(machine: str) -> dict[int, str]:
    return {number: name for name, number in numbers(machine).items()}
