"""The faults that other tests inject do strike. If they did not, those tests could not fail."""

import subprocess
import sys
import time

import pytest
import redis

from tests.support.clocks import skewed
from tests.support.servers import Redis


def line(url):
    return redis.Redis.from_url(url, socket_timeout=60).connection_pool.get_connection()


def test_proxy_holds_only_what_matches_and_loses_none_of_it(redis_server, proxy_to, eventually):
    proxy = proxy_to(redis_server)
    caught, free = (line(proxy.route(redis_server.url)) for _ in range(2))

    with proxy.stalled(matching=b"slow"):
        caught.send_command("ECHO", "slow")
        eventually(lambda: proxy.held == 1)
        free.send_command("ECHO", "quick")
        assert (free.read_response(), caught.can_read(0.1)) == (b"quick", False)
    assert caught.read_response() == b"slow"

    assert proxy.refuse() == 2
    with pytest.raises(redis.ConnectionError):
        line(proxy.route(redis_server.url))
    proxy.resume()
    line(proxy.route(redis_server.url))


def test_frozen_server_answers_once_it_is_thawed():
    with Redis() as server:
        connection = line(server.url)
        with server.frozen():
            connection.send_command("ECHO", "late")
            assert not connection.can_read(0.2)
        assert connection.read_response() == b"late"


def test_skewed_process_has_a_wrong_clock_and_can_sleep():
    code = "import datetime, time; time.sleep(0.01); print(datetime.datetime.now().timestamp())"
    before = time.time()
    told = float(subprocess.check_output([sys.executable, "-c", code], env=skewed(3600)))
    assert before <= told - 3600 <= time.time()
