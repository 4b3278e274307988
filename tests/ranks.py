"""Start ranks of the command line by hand, on loopback. They fork from one import of torch."""

import multiprocessing
import os
import socket
from contextlib import ExitStack
from typing import NamedTuple

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["precaudit.api.scan", "precaudit.api.check", "precaudit.models.onnx.model", "tests.ranks"]
)
LOOPBACK = {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1], "MASTER_ADDR": "127.0.0.1"}


class Ended(NamedTuple):
    code: int
    said: str


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def launch(folder, *commands):
    """Run each command as one rank, with one thread, in `folder`. A lone command has no rank."""
    meeting = LOOPBACK | {"MASTER_PORT": free_port(), "WORLD_SIZE": str(len(commands))}
    logs = [folder / f"rank{rank}.log" for rank in range(len(commands))]
    with ExitStack() as stack:
        ranks = []
        for rank, (command, log) in enumerate(zip(commands, logs, strict=True)):
            given = folder, command.split(), meeting | {"RANK": str(rank)}, log
            ranks.append(process := _CONTEXT.Process(target=_run, args=given))
            process.start()
            stack.callback(process.kill)
        for process in ranks:
            process.join(60)
        return [Ended(x.exitcode, log.read_text()) for x, log in zip(ranks, logs, strict=True)]


def _run(folder, words, environment, log):
    import torch

    from precaudit.cli import main

    torch.set_num_threads(1)
    os.chdir(folder)
    os.environ.update(environment)
    with log.open("w") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    main(words)
