"""An RQ worker, or a job for it."""

import sys

from redis import Redis
from rq import Queue, Worker

from harness.processes import HOST

mode, port, *files = sys.argv[1:]
queue = Queue(connection=Redis(HOST, int(port)))

if mode == "work":
    Worker([queue]).work()
else:
    queue.enqueue("os.mknod", *files)
