"""Runs inside a network namespace of its own, and prints what a job and a server do on the network.

The namespace has one link, whose other end is here too, and the default route leads onto it.
"""

import json
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import grpc
import httpx
import psutil

SET_UP = """
ip link set lo up
ip link add outward type veth peer name sink
ip link set outward addrgenmode none
ip link set sink addrgenmode none
ip address add 192.0.2.1/24 dev outward
ip link set outward up
ip link set sink up
ip route add default via 192.0.2.2
"""


def packets_sent():
    return psutil.net_io_counters(pernic=True)["outward"].packets_sent


def wide_ports():
    listeners = (found.laddr for found in psutil.net_connections("tcp") if found.status == psutil.CONN_LISTEN)
    return {address.port for address in listeners if address.ip.removeprefix("::ffff:") not in ("127.0.0.1", "::1")}


def answer_without_token(port):
    with suppress(httpx.TransportError):  # HAProxy's metrics; a replica's own port speaks gRPC
        return httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).status_code
    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
        try:
            channel.unary_unary("/ray.serve.ASGIService/HandleRequest")(b"", timeout=10)
        except grpc.RpcError as error:
            return error.code().name
    return "OK"


def main(log, out, *words):
    subprocess.run(["sh", "-ec", SET_UP], check=True)
    command, family, seen = [sys.executable, "-m", "sessionrank"], set(), {"run_ports": set()}

    job = psutil.Popen([*command, "run", f"data.path={log}", *words, "--out", out], stdout=subprocess.DEVNULL)
    while job.poll() is None:
        seen["run_ports"] |= wide_ports()
        with suppress(psutil.NoSuchProcess):
            family |= set(job.children(recursive=True))
        time.sleep(0.2)

    server = psutil.Popen([*command, "serve", out], stdout=sys.stderr, stderr=subprocess.PIPE, text=True)
    try:
        next(line for line in server.stderr if line.startswith("Serving"))
        seen["serve_ports"] = [answer_without_token(port) for port in wide_ports()]
        family |= set(server.children(recursive=True))
    finally:
        server.send_signal(signal.SIGTERM)
        seen["exit_codes"] = [job.returncode, server.wait(60)]

    seen["started"] = len(family)
    seen["left"] = [p.name() for p in family if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
    seen["home"] = [file.name for file in Path.home().iterdir()]
    seen["packets"] = packets_sent()
    socket.socket(type=socket.SOCK_DGRAM).sendto(b"the counter counts", ("192.0.2.2", 9))
    seen["packets_with_probe"] = packets_sent()
    print(json.dumps(seen, default=list))


if __name__ == "__main__":
    main(*sys.argv[1:])
