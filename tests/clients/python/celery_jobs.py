"""A Celery worker, or a job for it."""

import sys
from pathlib import Path

from celery import Celery

from harness.processes import HOST

mode, port, *files = sys.argv[1:]
app = Celery("jobs", broker=f"redis://{HOST}:{port}", backend=f"redis://{HOST}:{port}")


@app.task(name="create")
def create(file: str) -> None:
    Path(file).touch()


if mode == "work":
    app.worker_main(["worker", "--concurrency=1"])
else:
    create.delay(*files)
