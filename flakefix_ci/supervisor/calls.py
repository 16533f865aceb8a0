"""What each system call would do to the world, put to the policy."""

import errno
import os
from collections.abc import Iterator

from flakefix_ci.domain.confinement import Effect
from flakefix_ci.supervisor import family, sockets
from flakefix_ci.supervisor.caller import Caller, signed
from flakefix_ci.supervisor.databases import Conversation
from flakefix_ci.supervisor.policy import Policy
from flakefix_ci.supervisor.seccomp import Call, Trap

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_SENDING = ("write", "writev", "sendto", "sendmsg", "sendmmsg")
_SET_DUMPABLE = 4
_MOST_BYTES_READ = 1024

# For each path that a call takes: what happens to it, the argument that holds it, and that of its folder.
# `alter` acts on what a final link leads to, `remove` on the link, and `replace` creates the path or removes it.
_PATHS: dict[str, tuple[tuple[str, int, int | None], ...]] = {
    "creat": (("write", 0, None),),
    **dict.fromkeys(("truncate", "chmod", "chown"), (("alter", 0, None),)),
    **dict.fromkeys(("fchmodat", "fchmodat2", "fchownat", "utimensat"), (("alter", 1, 0),)),
    **dict.fromkeys(("unlink", "rmdir", "lchown"), (("remove", 0, None),)),
    "unlinkat": (("remove", 1, 0),),
    **dict.fromkeys(("mkdir", "mknod"), (("make", 0, None),)),
    **dict.fromkeys(("mkdirat", "mknodat"), (("make", 1, 0),)),
    "symlink": (("make", 1, None),),
    "symlinkat": (("make", 2, 1),),
    "rename": (("remove", 0, None), ("replace", 1, None)),
    **dict.fromkeys(("renameat", "renameat2"), (("remove", 1, 0), ("replace", 3, 2))),
    # A file can be written through its new name.
    "link": (("remove", 0, None), ("make", 1, None)),
    "linkat": (("remove", 1, 0), ("make", 3, 2)),
}
_AT_SYMLINK_NOFOLLOW = 0x100
_FLAGS = {"fchmodat2": 3, "fchownat": 4, "utimensat": 3}


class Calls:
    def __init__(self, policy: Policy) -> None:
        self._policy, self._rules = policy, policy.rules
        self._listeners = sockets.Listeners()
        self._conversations: dict[str, Conversation] = {}
        """By socket, for each connection to a server outside."""

    def traps(self) -> Iterator[Trap]:
        rules = self._rules
        # Programs fall back from these two to calls that can be read. And none may close its memory to us.
        yield from (Trap(call, answer=errno.ENOSYS) for call in ("openat2", "io_uring_setup"))
        yield Trap("prctl", 0, equals=_SET_DUMPABLE, answer=0)
        for call, flags in (("open", 1), ("openat", 2)):
            yield Trap(call) if rules.hides else Trap(call, flags, bits=_WRITING)
        yield from map(Trap, _PATHS)
        if rules.hide_processes:
            yield from map(Trap, ("ptrace", "process_vm_readv"))
        if rules.mode == "free":
            return
        yield from map(Trap, ("bind", "connect", "sendmsg", "sendmmsg", "kill"))
        if rules.mode == "record" or any(effect.kind == "connect" for effect in rules.allowed):
            yield from map(Trap, ("sendto", "write", "writev"))
        else:
            yield Trap("sendto", 5, bits=0xFFFFFFFF)  # only with an address

    def permits(self, call: Call) -> bool:
        caller, allowed = Caller(call.thread), True
        try:
            allowed = self._permits(call.name, caller, call.arguments)
            if not allowed and call.name in _SENDING and caller.socket(call.arguments[0]) in self._conversations:
                call.hang_up(signed(call.arguments[0]))  # or the client might wait for an answer
            return allowed
        except PermissionError:
            return self._policy.permits(Effect("unreadable", caller.program()))
        except (OSError, OverflowError):
            return allowed  # a bad pointer or descriptor, which the kernel refuses in its own words

    def _permits(self, name: str, caller: Caller, arguments: tuple[int, ...]) -> bool:
        first, second, third, *rest = arguments
        match name:
            case "open":
                return self._open(caller.path(first, follow=not second & os.O_NOFOLLOW), second)
            case "openat":
                return self._open(caller.path(second, first, follow=not third & os.O_NOFOLLOW), third)
            case "write":
                return self._send(caller, first, second, third)
            case "writev":
                return self._send(caller, first, *caller.pair(second))
            case "sendto":
                return self._reach(caller, first, rest[1], rest[2]) and self._send(caller, first, second, third)
            case "sendmsg" | "sendmmsg":
                (address, length), (pieces, _) = caller.pair(second), caller.pair(second + 16)
                reached = self._reach(caller, first, address, length)
                return reached and (not pieces or self._send(caller, first, *caller.pair(pieces)))
            case "connect":
                return self._reach(caller, first, second, third)
            case "bind":
                path = sockets.parse(caller.read(second, signed(third)))
                made = isinstance(path, str) and not path.startswith("@")
                return not made or self._path("make", caller.resolve(str(path), follow=False))
            case "kill":
                return self._signal(signed(first), signed(second))
            case "ptrace":
                return not family.is_stranger(signed(second), os.getpid())
            case "process_vm_readv":
                return not family.is_stranger(signed(first), os.getpid())
        spares_link = name in _FLAGS and arguments[_FLAGS[name]] & _AT_SYMLINK_NOFOLLOW
        for action, text, folder in _PATHS[name]:
            where = (arguments[text],) if folder is None else (arguments[text], arguments[folder])
            if not self._path(action, caller.path(*where, follow=action in ("alter", "write") and not spares_link)):
                return False
        return True

    def _open(self, path: str, flags: int) -> bool:
        if not flags & _WRITING or flags & os.O_TMPFILE == os.O_TMPFILE:
            return not self._policy.hides(path)
        if not flags & os.O_CREAT:
            return self._path("alter", path)
        return self._path("make" if flags & os.O_EXCL else "write", path)

    def _path(self, action: str, path: str) -> bool:
        """A call that is bound to fail, as to remove what is not there, has no effect."""
        if self._policy.hides(path):
            return False
        if os.path.lexists(path):
            return action == "make" or self._policy.permits_path(Effect("change", path))
        doomed = action in ("alter", "remove") or not os.path.isdir(os.path.dirname(path))
        return doomed or self._policy.permits_path(Effect("create", path))

    def _reach(self, caller: Caller, descriptor: int, address: int, length: int) -> bool:
        peer = sockets.parse(caller.read(address, signed(length))) if address and signed(length) > 0 else None
        if isinstance(peer, str):
            path = peer if peer.startswith("@") else caller.resolve(peer, follow=True)
            server = "" if self._policy.owns(path) or not self._listeners.is_outside(path) else path
        elif peer and self._listeners.is_remote(peer, datagram=caller.is_datagram(descriptor)):
            server = str(peer)
        else:
            server = ""
        if not server:
            return True
        self._conversations[caller.socket(descriptor)] = Conversation(server)
        return self._policy.permits(Effect("connect", server))

    def _send(self, caller: Caller, descriptor: int, address: int, size: int) -> bool:
        conversation = self._conversations.get(caller.socket(descriptor)) if self._conversations else None
        if conversation is None or conversation.settled:
            return True
        database = conversation.database(caller.read(address, min(size, _MOST_BYTES_READ)))
        return database is None or self._policy.permits(Effect("database", f"{database} at {conversation.server}"))

    def _signal(self, pid: int, number: int) -> bool:
        if pid == -1 and number:
            return self._policy.permits(Effect("signal", "(all)"))
        if not (pid and number and family.is_stranger(abs(pid), os.getpid())):
            return True
        return self._policy.permits(Effect("signal", Caller(abs(pid)).program()))
