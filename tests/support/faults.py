"""Failing the Nth storage or database call of a coordinator."""

from contextlib import contextmanager

import pytest
from sqlalchemy.exc import OperationalError

from polystate_core.errors import Unavailable


class Fault:
    """`when` is before or after the call takes effect. With `crash`, every later call fails too."""

    def __init__(self, number, when, *, crash):
        self._left, self._when, self._crash = number, when, crash
        self.struck = None

    def around(self, call, name, error, changes=lambda *_: True):
        def faulty(*args, **options):
            # A read has no effect, so failing after it is failing before it.
            counts = self._when == "before" or changes(*args)
            self._left -= counts
            if self.struck and self._crash:
                raise error
            if counts and self._left == 0:
                self.struck = name
                if self._when == "after":
                    call(*args, **options)
                raise error
            return call(*args, **options)

        return faulty

    @contextmanager
    def on(self, stack):
        lost = OperationalError("injected", None, OSError())
        with pytest.MonkeyPatch.context() as patch:

            def wrap(target, name, error, **options):
                patch.setattr(target, name, self.around(getattr(target, name), name, error, **options))

            for name in ("get", "tag", "put", "put_if", "delete"):
                wrap(
                    stack.storage,
                    name,
                    Unavailable("injected"),
                    changes=lambda *_, n=name: n not in ("get", "tag"),
                )
            dialect = stack.database.engine.dialect
            wrap(dialect, "do_commit", lost)
            for name in ("do_execute", "do_executemany"):
                wrap(dialect, name, lost, changes=lambda _, sql, *__: not sql.startswith(("SELECT", "BEGIN")))
            yield self
        if self.struck and self._crash:
            stack.cache = type(stack.cache)(2**30)
