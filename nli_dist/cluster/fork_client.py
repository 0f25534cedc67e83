"""What a private cluster runs in place of `python`: it has the fork server run the script, and waits for its end.

It imports only the standard library. If the server is gone or not wanted, it becomes an ordinary Python process.
"""

import json
import os
import socket
import sys
from contextlib import suppress

FRESH = "NLI_DIST_FRESH_PROCESS"
"""A process that has this in its environment is not forked."""


def main(address: str, arguments: list[str]) -> None:
    import resource  # Windows has none, and imports this module for FRESH

    if FRESH not in os.environ and not arguments[0].startswith("-"):  # a fork cannot take the interpreter's options
        with suppress(ConnectionError, FileNotFoundError), socket.socket(socket.AF_UNIX) as server:
            server.connect(address)
            request = {
                "arguments": arguments,
                "environment": dict(os.environ),
                "folder": os.getcwd(),  # noqa: PTH109
                "open_files": resource.getrlimit(resource.RLIMIT_NOFILE),
                "pid": os.getpid(),
            }
            socket.send_fds(server, [b"."], [0, 1, 2])
            server.sendall(json.dumps(request).encode() + b"\n")
            if server.recv(1):  # the fork has started
                with suppress(ConnectionError):
                    server.recv(1)  # its end closes the socket
                return
    os.execv(sys.executable, [sys.executable, *arguments])


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
