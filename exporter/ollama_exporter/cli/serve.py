"""`serve`: starts the daemon, the web server and the proxy, and runs until it is told to stop."""

import argparse
import contextlib
import faulthandler
import os
import signal

from ollama_exporter import __version__
from ollama_exporter.cli.own_log import log
from ollama_exporter.collect import service
from ollama_exporter.collect.daemon import Daemon
from ollama_exporter.collect.target import Target
from ollama_exporter.sources.waiting import until_readable
from ollama_exporter.web.address import format_address, listen
from ollama_exporter.web.routes import routes
from ollama_exporter.web.server import WebServer


def run(arguments: argparse.Namespace, target: Target) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    faulthandler.enable()  # A crash in a C library would otherwise leave no trace.
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as running:
        daemon = Daemon(target, arguments.poll_interval)
        served = routes(
            daemon.tracker,
            target.endpoint.url,
            arguments.web_telemetry_path,
            daemon.is_ready,
            daemon.is_alive,
        )
        server = WebServer(arguments.web_listen_address, served, arguments.web_config_file)
        running.callback(server.close)

        addresses = ",".join(map(format_address, server.addresses))
        fields = {"version": __version__, "address": addresses, "ollama": target.endpoint.url}
        proxy = None
        if arguments.proxy_listen_address:
            from ollama_exporter.proxy.server import Proxy

            sock = listen(arguments.proxy_listen_address)
            fields["proxy"] = format_address(sock.getsockname()[:2])
            proxy = Proxy(sock, target.endpoint, daemon.tracker)
            running.callback(proxy.close)
        log.info("listening", extra={"fields": fields})
        daemon.start()
        if proxy:
            proxy.start()
        server.start()
        service.stay_in_memory()
        service.notify("READY=1")
        daemon.start_watchdog()
        _wait_for_signal()
    service.notify("STOPPING=1")
    log.info("stopped")
    os._exit(0)  # Nothing is stored, and a poll or a read may be blocked.


def _wait_for_signal() -> None:
    """The kernel may hand a signal to any thread, which would leave signal.pause() asleep."""
    reading, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writing)
    until_readable(reading)
