"""Runs a command as on a kernel that has no Landlock: `python without_landlock.py COMMAND...`."""

import ctypes
import errno
import os
import struct
import sys

LOAD_CALL, IF_EQUAL, RETURN = 0x20, 0x15, 0x06
CREATE_RULESET, FAIL, ALLOW = 444, 0x50000 | errno.ENOSYS, 0x7FFF0000
NO_NEW_PRIVS, SET_SECCOMP, FILTER = 38, 22, 2

steps = [(LOAD_CALL, 0, 0, 0), (IF_EQUAL, 0, 1, CREATE_RULESET), (RETURN, 0, 0, FAIL), (RETURN, 0, 0, ALLOW)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
assert prctl(NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
assert prctl(SET_SECCOMP, ctypes.c_ulong(FILTER), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
os.execvp(sys.argv[1], sys.argv[1:])
