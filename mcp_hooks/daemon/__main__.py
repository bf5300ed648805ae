"""The background process's entry. `launch.py` runs it with the config, the listening socket and the lock."""

import os
import sys
import time
from contextlib import suppress

_LOADING_SECONDS = 10

if __name__ == "__main__":
    # The parent ends at once, so a client that kills its hook's descendants does not find this process among them.
    if os.fork():
        os._exit(0)
    lock = int(sys.argv[3])
    with suppress(OSError):  # On a full disk, the process works without its id on file.
        os.write(lock, b"%d\n" % os.getpid())
    # No sign of life can be given while the modules load, so the first one is dated ahead.
    os.utime(lock, (time.time() + _LOADING_SECONDS,) * 2)
    from mcp_hooks.daemon.server import main

    main(config_file=sys.argv[1], listener=int(sys.argv[2]), lock=lock)
