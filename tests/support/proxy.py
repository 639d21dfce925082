"""A TCP proxy on loopback that stalls, drops and refuses connections, as a bad network does."""

import asyncio
import socket
import threading
from contextlib import contextmanager

from tests.support.processes import free_port


class Proxy:
    """Stands before the server at `port` of 127.0.0.1. A stall loses no byte: `resume` delivers them all."""

    def __init__(self, port):
        self.port, self._behind = free_port(), port
        self._links = set()
        self._stalls_all, self._stalls_on, self._refuses = False, None, False
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def route(self, url):
        """The server's URL, by way of this proxy."""
        assert f"127.0.0.1:{self._behind}" in url
        return url.replace(f"127.0.0.1:{self._behind}", f"127.0.0.1:{self.port}")

    @property
    def held(self):
        """How many connections have bytes held back."""
        return self._on_loop(lambda: sum(link.holds_bytes for link in self._links))

    def stall(self, matching=None):
        """Holds bytes both ways, on new connections too.

        With `matching`, a connection is held only from the moment that its client sends these bytes.
        """

        def begin():
            self._stalls_all, self._stalls_on = matching is None, matching
            for link in self._links:
                link.is_stalled |= self._stalls_all

        self._on_loop(begin)

    def spare_others(self):
        """What is held stays held, and nothing more is caught."""

        def narrow():
            self._stalls_all, self._stalls_on = False, None

        self._on_loop(narrow)

    def drop(self):
        """Cuts every open connection, and returns how many there were. What they held is lost."""
        return self._on_loop(lambda: len([link.cut() for link in list(self._links)]))

    def refuse(self):
        """Cuts every connection, and each new one until `resume`."""
        self._refuses = True
        return self.drop()

    def resume(self):
        def end():
            self._stalls_all, self._stalls_on, self._refuses = False, None, False
            for link in list(self._links):
                link.is_stalled = False
                link.flush()

        self._on_loop(end)

    @contextmanager
    def stalled(self, matching=None):
        self.stall(matching)
        try:
            yield self
        finally:
            self.resume()

    def _on_loop(self, action):
        async def call():
            return action()

        return self._await(call())

    def _await(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)

    def __enter__(self):
        self._thread.start()
        listen = self._loop.create_server(lambda: _Link(self).client, "127.0.0.1", self.port, backlog=1024)
        self._server = self._await(listen)
        return self

    def __exit__(self, *_):
        self._on_loop(self._server.close)
        self.refuse()
        self._await(_others_done())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


async def _others_done():
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)


class _Link:
    """One client's connection, and ours to the server for it."""

    def __init__(self, proxy):
        self._proxy = proxy
        self.client, self._server = _End(self), _End(self)
        self.is_stalled = proxy._stalls_all
        self._tail = b""

    @property
    def holds_bytes(self):
        return self.is_stalled and bool(self.client.received or self._server.received)

    def opened(self, end):
        if end is self.client:
            self._proxy._links.add(self)
            self._dialling = self._proxy._loop.create_task(self._dial())
        if self._proxy._refuses or self not in self._proxy._links:
            self.cut()
        self.flush()

    async def _dial(self):
        try:
            await self._proxy._loop.create_connection(
                lambda: self._server, "127.0.0.1", self._proxy._behind, family=socket.AF_INET
            )
        except OSError:
            self.cut()

    def heard(self, end, data):
        if end is self.client and (wanted := self._proxy._stalls_on):
            seen = self._tail + data  # the bytes may arrive in two parts
            self.is_stalled |= wanted in seen
            self._tail = seen[-len(wanted) :][1:]
        self.flush()

    def flush(self):
        """That one side has closed is held back too, so a stalled peer cannot tell."""
        if self.is_stalled or not self._server.transport:
            return
        for source, target in ((self.client, self._server), (self._server, self.client)):
            if source.received and not target.transport.is_closing():
                target.transport.writelines(source.received)
            source.received = []
        if self.client.is_closed or self._server.is_closed:
            self._proxy._links.discard(self)
            self.client.transport.close()
            self._server.transport.close()

    def cut(self):
        self._proxy._links.discard(self)
        for end in (self.client, self._server):
            if end.transport:
                end.transport.abort()


class _End(asyncio.Protocol):
    def __init__(self, link):
        self._link = link
        self.transport, self.received, self.is_closed = None, [], False

    def connection_made(self, transport):
        self.transport = transport
        self._link.opened(self)

    def data_received(self, data):
        self.received.append(data)
        self._link.heard(self, data)

    def connection_lost(self, _):
        self.is_closed = True
        self._link.flush()
