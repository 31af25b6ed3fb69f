"""One module for each command, whose docstring is its help.

It has ``add_arguments(parser)`` and ``run(arguments)``, which may return an exit status. What is
slow to import waits until ``run``, so that ``--help`` stays quick.
"""

from . import (
    approve,
    cancel,
    chat,
    check,
    deferred,
    demo,
    deny,
    erase,
    export,
    import_,
    init,
    list_,
    migration,
    pending,
    prune,
    queued,
    redact,
    reindex,
    rekey,
    requeue,
    resolve,
    resume,
    search,
    show,
    stats,
    unqueue,
    work,
)

COMMANDS = (
    *(init, migration, check, reindex, rekey),
    *(list_, show, search, stats),
    *(chat, pending, approve, deny, deferred, resolve, resume, cancel),
    *(work, queued, unqueue, requeue),
    *(export, import_, prune, redact, erase),
    demo,
)
