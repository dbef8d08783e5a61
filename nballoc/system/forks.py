"""`os.register_at_fork`, which does nothing on a system that cannot fork."""

import os

from nballoc._locks import renew_mutexes

register_at_fork = getattr(os, "register_at_fork", lambda **handlers: None)
register_at_fork(after_in_child=renew_mutexes)
