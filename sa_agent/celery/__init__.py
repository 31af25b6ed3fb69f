"""Run turns on Celery workers. Needs the ``celery`` extra.

jobs = AgentJobs(celery_app, Session, models=[Ticket])   # in a module that workers import too
jobs.enqueue(ticket, "Summarise this thread")
session.commit()                                         # the job is sent now
"""

try:
    import celery  # noqa: F401
except ImportError as error:
    raise ImportError(
        'sa_agent.celery needs an extra. Install it with: pip install "sa-agent[celery]"'
    ) from error

from .jobs import AgentJobs

__all__ = ["AgentJobs"]
