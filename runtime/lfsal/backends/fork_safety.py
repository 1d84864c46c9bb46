"""Keeps a forked child process from destroying the thread pools that it inherits.

`fork` copies a runtime's thread pool without its threads. The pool's destructor would wait for the
missing threads forever, so the child leaks the inherited objects; the operating system reclaims
them at exit.
"""

import ctypes
import os
import weakref

_thread_pool_owners: weakref.WeakSet[object] = weakref.WeakSet()


def register_thread_pool_owner(owner: object) -> None:
    """Prevent the destruction of `owner`, a session or an interpreter, in forked children."""
    _thread_pool_owners.add(owner)


def _leak_thread_pool_owners() -> None:
    for owner in _thread_pool_owners:
        # A global reference is not enough: interpreter shutdown clears module globals.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))


if hasattr(os, "register_at_fork"):  # Windows has no `fork`.
    os.register_at_fork(after_in_child=_leak_thread_pool_owners)
