"""System calls by name. An entry is `name:x86-64:ARM64`, with no number where ARM64 lacks the call."""

import ctypes
import errno
import os

_HARMLESS = (
    # Open files
    """
    read:0:63 write:1:64 readv:19:65 writev:20:66 pread64:17:67 pwrite64:18:68 preadv:295:69
    pwritev:296:70 preadv2:327:286 pwritev2:328:287 lseek:8:62 close:3:57 close_range:436:436 dup:32:23
    dup2:33: dup3:292:24 pipe:22: pipe2:293:59 fstat:5:80 fstatfs:138:44 fsync:74:82 fdatasync:75:83
    ftruncate:77:46 flock:73:32 fadvise64:221:223 sendfile:40:71 splice:275:76 copy_file_range:326:285
    getdents:78: getdents64:217:61 memfd_create:319:279
    """
    # Paths, which Landlock judges
    """
    creat:85: stat:4: lstat:6: newfstatat:262:79 statx:332:291 statfs:137:43 access:21: faccessat:269:48
    faccessat2:439:439 readlink:89: readlinkat:267:78 getcwd:79:17 chdir:80:49 fchdir:81:50 mkdir:83:
    mkdirat:258:34 rmdir:84: unlink:87: unlinkat:263:35 rename:82: renameat:264:38 renameat2:316:276
    link:86: linkat:265:37 symlink:88: symlinkat:266:36 mknod:133: mknodat:259:33 umask:95:166
    execve:59:221
    """
    # Memory
    """
    brk:12:214 munmap:11:215 mremap:25:216 mprotect:10:226 madvise:28:233 msync:26:227
    mincore:27:232 membarrier:324:283 get_mempolicy:239:236
    """
    # Waiting and time
    """
    poll:7: ppoll:271:73 select:23: pselect6:270:72 epoll_create:213: epoll_create1:291:20
    epoll_ctl:233:21 epoll_wait:232: epoll_pwait:281:22 epoll_pwait2:441:441 eventfd:284:
    eventfd2:290:19 futex:202:98 nanosleep:35:101 clock_nanosleep:230:115 clock_gettime:228:113
    clock_getres:229:114 gettimeofday:96:169 time:201: times:100:153 alarm:37: pause:34:
    getitimer:36:102 setitimer:38:103 timerfd_create:283:85 timerfd_settime:286:86
    timerfd_gettime:287:87 sched_yield:24:124 restart_syscall:219:128 wait4:61:260 waitid:247:95
    pidfd_open:434:434
    """
    # The process itself
    """
    exit:60:93 exit_group:231:94 arch_prctl:158: set_tid_address:218:96 set_robust_list:273:99
    rseq:334:293 rt_sigaction:13:134 rt_sigprocmask:14:135 rt_sigreturn:15:139 rt_sigpending:127:136
    rt_sigsuspend:130:133 rt_sigtimedwait:128:137 sigaltstack:131:132 getpid:39:172 getppid:110:173
    gettid:186:178 getpgid:121:155 getpgrp:111: getsid:124:156 getuid:102:174 geteuid:107:175
    getgid:104:176 getegid:108:177 getgroups:115:158 getresuid:118:148 getresgid:120:150 capget:125:90
    getrlimit:97:163 getrusage:98:165 getpriority:140:141 getcpu:309:168
    sched_getaffinity:204:123 sched_getparam:143:121 sched_getscheduler:145:120
    sched_get_priority_max:146:125 sched_get_priority_min:147:126 uname:63:160 sysinfo:99:179
    getrandom:318:278
    """
    # Socket pairs, the only sockets that can exist
    """
    sendto:44:206 recvfrom:45:207 sendmsg:46:211 recvmsg:47:212 shutdown:48:210 getsockname:51:204
    getpeername:52:205 getsockopt:55:209
    """
)
# Those with a rule of their own in the filter, and those that set confinement up.
_OTHERS = """
    open:2: openat:257:56 truncate:76:45 fallocate:285:47 fcntl:72:25 ioctl:16:29 prctl:157:167
    prlimit64:302:261 sched_setaffinity:203:122 socket:41:198 socketpair:53:199 bind:49:200
    connect:42:203 listen:50:201 clone:56:220 fork:57: vfork:58: kill:62:129 tkill:200:130
    tgkill:234:131 pidfd_send_signal:424:424 setsid:112:157 setpgid:109:154 ptrace:101:117 chmod:90:
    fchmod:91:52 fchmodat:268:53 fchmodat2:452:452 utimensat:280:88 chown:92: fchown:93:55 lchown:94:
    fchownat:260:54 setxattr:188:5 lsetxattr:189:6 fsetxattr:190:7 getxattr:191:8 lgetxattr:192:9
    fgetxattr:193:10 listxattr:194:11 llistxattr:195:12 flistxattr:196:13 removexattr:197:14
    lremovexattr:198:15 fremovexattr:199:16 capset:126:91 seccomp:317:277
    mmap:9:222 setrlimit:160:164
    landlock_create_ruleset:444:444 landlock_add_rule:445:445 landlock_restrict_self:446:446
    """


def _numbers(table: str, machine: str) -> dict[str, int]:
    column = {"x86_64": 1, "aarch64": 2}.get(machine)
    entries = (entry.split(":") for entry in table.split())
    return {entry[0]: int(entry[column]) for entry in entries if column and entry[column]}


def harmless(machine: str) -> dict[str, int]:
    """The calls that are allowed whatever their arguments."""
    return _numbers(_HARMLESS, machine)


def numbers(machine: str) -> dict[str, int]:
    return _numbers(_HARMLESS + _OTHERS, machine)


MACHINE = os.uname().machine
NUMBERS = numbers(MACHINE)

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long


def call(name: str, *arguments: object) -> int:
    """Make a system call, or raise OSError. Bytes and ctypes buffers are passed by address."""
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    # The kernel refuses some calls whose unused arguments are not zero.
    words += [ctypes.c_long(0)] * (6 - len(words))
    result: int = _libc.syscall(ctypes.c_long(NUMBERS[name]), *words)
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, f"{name}: {os.strerror(code)}")
    return result


def peek(pid: int, address: int, size: int) -> bytes:
    """What a pointer among the arguments of another process's system call points to."""
    if address >= 2**62:
        raise OSError(errno.EFAULT, "bad address")
    memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        return os.pread(memory, size, address)
    finally:
        os.close(memory)
