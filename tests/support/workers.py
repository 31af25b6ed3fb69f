"""Real processes that work on an app's ticket. Forked, so that they start at once."""

import itertools
import multiprocessing
import os
import signal
import traceback
import warnings

context = multiprocessing.get_context("fork")


class Worker:
    """Runs ``work(ticket)`` in a process of its own, with connections of its own.

    Without ``load`` it runs ``work()``, for a database that may be down just then.
    """

    def __init__(self, app, work, *, load=True):
        import sa_agent.turn.turn  # noqa: F401  (once, not in every child)

        self._results, sender = context.Pipe(duplex=False)

        def main():
            app.engine.dispose(close=False)
            # Closing the parent's loop here, even by dropping it, would close it there too.
            app.parents_runner, app.runner = app.runner, type(app.runner)()
            try:
                sender.send(app.run(lambda: work(app.load()) if load else work()))
            except Exception as error:
                traceback.print_exc()
                sender.send(f"{type(error).__name__}: {error}")

        self.process = context.Process(target=main, daemon=True)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self.process.start()
        sender.close()

    def result(self, timeout=120):
        """What the work returned or raised; "killed" if the process died first."""
        try:
            assert self._results.poll(timeout), "the worker hangs"
            return self._results.recv()
        except EOFError:
            return "killed"
        finally:
            self.process.kill()
            self.process.join()


def prepared(app, *replies, **options):
    """No connection may be open when the test forks."""

    def prepare():
        app.ticket(*replies, **options)
        app.close_sessions()
        app.engine.dispose()

    app.run(prepare)
    return app


def read(app, reader):
    def work():
        try:
            return reader()
        finally:
            app.close_sessions()
            app.engine.dispose()

    return app.run(work)


def die_at(app, point):
    """``kill -9`` just before and just after each commit in turn."""
    count, commit = itertools.count(), app.engine.dialect.do_commit

    def do_commit(connection):
        if next(count) == point:
            os.kill(os.getpid(), signal.SIGKILL)
        commit(connection)
        if next(count) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    app.engine.dialect.do_commit = do_commit


def expire_lease(app):
    app.sql(
        "UPDATE tickets SET data_lease = '2001-01-01 00:00:00.000000' WHERE data_lease IS NOT NULL"
    )
