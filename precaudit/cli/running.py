"""Run a job: progress on stderr, and each way of failing as its exit code."""

import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import partial
from typing import TypeVar

import rich.progress
from rich.console import Console, RenderableType
from rich.text import Text

from precaudit.audit.progress import Progress, silent
from precaudit.audit.team import ALONE, Team
from precaudit.cli.exits import BAD_INPUT, FAILED, INTERRUPTED, TOOL_FAILED, RankLost
from precaudit.cli.process import import_engine
from precaudit.errors import InputError, PrecauditError
from precaudit.report.text import printable

_T = TypeVar("_T")

_RANK_VARIABLES = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
_PIPE_WIDTH = 120
_LONG_STAGE = 10  # seconds, after which a log gets a line


def show(content: RenderableType) -> None:
    console = _console(stderr=False)
    with console.capture() as captured:
        console.print(content)
    text = "".join(f"{line.rstrip()}\n" for line in captured.get().splitlines())
    console.file.write(text.encode(console.encoding, "backslashreplace").decode(console.encoding))


def run_job(job: Callable[[Progress, Team], tuple[RenderableType, bool]]) -> None:
    """Run a job that gives its summary and whether it failed, on all ranks if there are several."""
    with ExitStack() as until_all_is_said:
        with running() as progress:
            team = ALONE
            if _is_one_of_several():
                from precaudit.cli.ranks import joined

                team = until_all_is_said.enter_context(joined(partial(job, silent)))
            summary, failed = job(progress, team)
        show(summary)
        if failed:
            sys.exit(FAILED)


def _is_one_of_several() -> bool:
    return all(map(os.getenv, _RANK_VARIABLES)) and os.environ["WORLD_SIZE"].strip() != "1"


@contextmanager
def running() -> Iterator[Progress]:
    """Only a measured failure may exit with 1, which Python gives any uncaught exception."""
    console = _console(stderr=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that drafts are removed
    try:
        with redirect_stdout(sys.stderr), _progress(console) as progress:
            import_engine()
            yield progress
    except KeyboardInterrupt:
        console.print("Interrupted.")
        sys.exit(INTERRUPTED)
    except (PrecauditError, RankLost) as error:
        _complain(console, str(error))
        sys.exit(BAD_INPUT if isinstance(error, InputError) else TOOL_FAILED)
    except (Exception, SystemExit):
        traceback.print_exc()
        _complain(console, "precaudit itself failed, so there is no verdict.")
        sys.exit(TOOL_FAILED)


def _console(stderr: bool) -> Console:
    console = Console(stderr=stderr, highlight=False, markup=False, emoji=False)
    plain = console.no_color or not console.is_terminal
    width = console.width if console.is_terminal else _PIPE_WIDTH
    if not plain:
        return console
    return Console(stderr=stderr, markup=False, emoji=False, force_terminal=False, width=width)


def _complain(console: Console, message: str) -> None:
    lines = "\n".join(map(printable, message.splitlines()))
    console.print(Text.assemble(("error: ", "bold red"), lines), soft_wrap=True)


@contextmanager
def _progress(console: Console) -> Iterator[Progress]:
    columns = rich.progress.Progress.get_default_columns()
    bars = rich.progress.Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    )

    def track(items: Sequence[_T], stage: str) -> Iterable[_T]:
        task, logged = bars.add_task(stage, total=len(items)), bars.get_time()
        try:
            for done, item in enumerate(items, 1):
                yield item
                bars.advance(task)
                if bars.disable and bars.get_time() > logged + _LONG_STAGE:
                    logged = bars.get_time()
                    console.print(f"{stage}: {done}/{len(items)}")
        finally:
            bars.remove_task(task)

    with bars:
        yield track
