"""IPython's shell, for a reader that is a model: plain text in one stream, no history, no pager."""

import base64
import contextlib
import hashlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable
from typing import IO, Any, cast

import IPython
from IPython.core.compilerop import CachingCompiler
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.profiledir import ProfileDir
from IPython.utils.text import LSString, SList
from traitlets.config import Config

from reprise.events.values import Image
from reprise.kernel_bridge.guest import api
from reprise.kernel_bridge.guest.expansion import expand
from reprise.kernel_bridge.guest.files import edit, view
from reprise.kernel_bridge.guest.magics import Transformer
from reprise.kernel_bridge.images import shrink
from reprise.kernel_bridge.protocol import FRESH_LINE, MAX_IMAGES

_IMAGE_TYPES = ("image/png", "image/jpeg")
_OWN_MODULE = re.compile(r"^reprise\.[\w.]+\.")
_MACHINERY = (os.path.dirname(__file__), os.path.dirname(IPython.__file__))


def say(text: str) -> None:
    """Write whole lines to the cell's output, wherever the cell has pointed sys.stdout."""
    with open(1, "w", errors="backslashreplace", closefd=False) as output:
        output.write(FRESH_LINE + text.removesuffix("\n") + "\n")


class _Compiler(CachingCompiler):
    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        # Not numbered: a restored function must not be shown with the lines of the new kernel's cell.
        return f"<cell {hashlib.sha256(transformed_code.encode(errors='replace')).hexdigest()[:8]}>"


class _Hook(DisplayHook):
    def __call__(self, result: Any = None) -> None:
        shell: Any = self.shell
        if result is not None and not (
            ";" in shell.source and shell.displayhook.semicolon_at_end_of_expression(shell.source)
        ):
            shell.show("execute_result", shell.display_formatter.format(result)[0])


class _Publisher(DisplayPublisher):
    def publish(self, data: Any, *_: Any, **__: Any) -> None:
        shell: Any = self.shell
        shell.show("display_data", data)


class Shell(InteractiveShell):
    source = ""  # of the running cell
    publish: Callable[[str, dict[str, Any]], None] | None = None  # set while a Jupyter client's cell runs
    images: list[Image]

    def show(self, kind: str, bundle: dict[str, Any]) -> None:
        image = next((bundle[name] for name in _IMAGE_TYPES if name in bundle), None)
        if self.publish:
            data = {name: base64.b64encode(v).decode() if isinstance(v, bytes) else v for name, v in bundle.items()}
            self.publish(kind, {"data": data, "metadata": {}, "execution_count": self.execution_count})
        elif image is None:
            if bundle:
                say(bundle.get("text/plain", f"[{', '.join(bundle)} cannot be shown]"))
        elif len(self.images) >= MAX_IMAGES:
            say(f"[image not shown: a cell shows at most {MAX_IMAGES}]")
        else:
            try:
                self.images.append(shrink(base64.b64decode(image) if isinstance(image, str) else image))
                say(f"[image {len(self.images)}]")
            except Exception as error:  # Pillow reports damage with many types of error
                say(f"[image not shown: {str(error).partition(' <_io')[0]}]")

    def show_error(self, error: BaseException) -> None:
        report = traceback.TracebackException.from_exception(error)
        frames = [frame for frame in report.stack if not frame.filename.startswith(_MACHINERY)]
        report.stack = traceback.StackSummary.from_list([] if isinstance(error, UsageError) else frames)
        lines = [_OWN_MODULE.sub("", line) for line in report.format()]
        if len(lines) > 40:
            lines[10:-25] = [f"  [{len(lines) - 35} entries left out]\n"]
        if self.publish:
            self.publish("error", {"ename": type(error).__name__, "evalue": str(error), "traceback": lines})
        else:
            say("".join(lines))

    def showtraceback(self, exc_tuple: Any = None, *_: Any, **__: Any) -> None:
        if error := exc_tuple[1] if exc_tuple else sys.exception():
            self.show_error(error)

    def showsyntaxerror(self, *_: Any, **__: Any) -> None:
        self.showtraceback()

    def showindentationerror(self) -> None:
        self.showtraceback()

    def var_expand(self, cmd: str, depth: int = 0, formatter: Any = None) -> str:
        values = self.user_ns | dict(sys._getframe(depth + 1).f_locals)
        preloaded = self.user_ns_hidden  # such as `exit`, which is also a word of awk's
        return expand(cmd, {k: v for k, v in values.items() if k not in preloaded or preloaded[k] is not v})

    def system(self, cmd: str) -> None:
        self.bash(self.var_expand(cmd, depth=1))

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> Any:
        with tempfile.TemporaryFile() as file:  # a pipe would stay open for as long as `cmd &` runs
            self.bash(self.var_expand(cmd, depth=depth + 1), output=file)
            file.seek(0)
            text = file.read().decode(errors="replace")
        return SList(text.splitlines()) if split else LSString(text)

    def bash(self, script: str, *options: str, output: IO[bytes] | None = None) -> None:
        command = ["bash", *options, "-c", script]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, process_group=0)
        try:
            code = process.wait()
        except BaseException as error:
            # The command was interrupted too, and `wait` gave it a quarter of a second to say its last words.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            raise error.with_traceback(None) from None
        self.user_ns["_exit_code"] = code
        if code:
            say(f"[exit status {code if code > 0 else 128 - code}]")

    def init_user_ns(self) -> None:
        """Also runs after `%reset`."""
        super().init_user_ns()  # type: ignore[no-untyped-call]
        for namespace in self.user_ns, self.user_ns_hidden:  # `%who` leaves out the second
            namespace.update({"edit": edit, "view": view} | api.NAMES)

    def enable_gui(self, gui: Any = None) -> None:
        """There is no screen, but `%matplotlib inline` calls this."""

    def ask_exit(self) -> None:
        raise SystemExit


def build() -> Shell:
    config = Config()
    config.HistoryManager.enabled = False
    config.PlainTextFormatter.max_width = 1_000_000  # one item a line costs tokens
    with tempfile.TemporaryDirectory() as folder:  # IPython insists on a profile, which nothing uses afterwards
        shell: Any = Shell.instance(
            config=config,
            ipython_dir=folder,
            profile_dir=ProfileDir(location=folder),
            colors="nocolor",
            cache_size=0,
            compiler_class=_Compiler,
            displayhook_class=_Hook,
            display_pub_class=_Publisher,
        )
    shell.input_transformer_manager = Transformer()
    for name in "_", "__", "___":  # results are not kept, and these would pass for empty ones
        del shell.user_ns[name]
    shell.images, shell.db = [], {}  # `%cd` keeps its history in `db`, which would be a folder
    shell.display_formatter.active_types = ["text/plain", *_IMAGE_TYPES]
    shell.set_hook("show_in_pager", lambda _, data, **__: say(data["text/plain"] if isinstance(data, dict) else data))
    for name in "bash", "sh":
        shell.register_magic_function(lambda line, cell: shell.bash(cell, *line.split()), "cell", name)
    warnings.filterwarnings("ignore", "To exit: use")
    return cast(Shell, shell)
