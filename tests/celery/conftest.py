"""Real Celery workers and a real Redis. The workers are forked, so that they start at once."""

import os
import signal
import traceback
import uuid
import warnings
from contextlib import suppress

import pytest
from celery import Celery


class Process:
    """``run()`` in a process group of its own."""

    def __init__(self, run):
        import sa_agent.queue.work  # noqa: F401  (once, not in every child)

        self._run = run
        self.start()

    def start(self):
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self.pid = os.fork()
        if self.pid == 0:
            try:
                os.setpgid(0, 0)
                warnings.simplefilter("ignore")
                self._run()
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
        with suppress(OSError):
            os.setpgid(self.pid, self.pid)

    def wait(self):
        """Whether it was killed."""
        return os.WIFSIGNALED(os.waitpid(self.pid, 0)[1])

    def revive(self):
        if os.waitpid(self.pid, os.WNOHANG)[0]:
            self.start()

    def kill(self):
        with suppress(OSError):
            os.killpg(self.pid, signal.SIGKILL)
        self.wait()


def new_celery(broker):
    app = Celery(broker=broker, backend=broker, set_as_current=False)
    app.conf.update(
        task_default_queue=uuid.uuid4().hex,
        worker_lost_wait=0.1,
        worker_redirect_stdouts=False,
        worker_hijack_root_logger=False,
        beat_scheduler="celery.beat:Scheduler",
    )
    return app


@pytest.fixture
def start(monkeypatch):
    """``start(app)`` starts a worker, and ``start(app, "beat")`` the scheduler."""
    monkeypatch.setenv("C_FORCE_ROOT", "1")
    processes = []

    def start(app, what="worker", concurrency=2):
        alone = dict.fromkeys(("without_mingle", "without_gossip", "without_heartbeat"), True)

        def run():
            app.set_current()
            app.set_default()
            if what == "beat":
                app.Beat(quiet=True).run()
            else:
                app.Worker(concurrency=concurrency, quiet=True, **alone).start()

        processes.append(Process(run))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
