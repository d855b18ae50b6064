"""Opens one sandbox for an agent tree, with the best back end that works here."""

import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import trio
from msgspec.structs import replace

from reprise.events.errors import RepriseError, UsageError
from reprise.events.home import Home
from reprise.events.values import Rights
from reprise.kernel_bridge.sandbox import (
    bubblewrap,
    denials,
    identity,
    landlock,
    linux,
    mounts,
    repository,
    seatbelt,
    toolchains,
)
from reprise.kernel_bridge.sandbox.allow_list import AllowList
from reprise.kernel_bridge.sandbox.entry import Ticket
from reprise.kernel_bridge.sandbox.environment import cell_environment
from reprise.kernel_bridge.sandbox.guard import Guard
from reprise.kernel_bridge.sandbox.policy import Policy

if TYPE_CHECKING:
    from reprise.kernel_bridge.sandbox.proxy import Proxy

BACKENDS = ("seatbelt",) if sys.platform == "darwin" else ("bubblewrap", "landlock")


@dataclass
class Sandbox:
    ticket: Ticket
    scratch: Path
    environ: dict[str, str]
    packages: str = ""  # the folder of those for the kernel
    _policy: Policy | None = None
    _guard: Guard | None = None
    _holder: bubblewrap.Holder | None = None
    _withheld: frozenset[str] = frozenset()
    _protected: Sequence[Path] = ()
    proxy: "Proxy | None" = None  # whoever opens the sandbox runs its `serve`

    @property
    def backend(self) -> str:
        return self.ticket.backend

    def undo_protected(self) -> list[str]:
        """Call after every cell. Undoes changes to protected paths, with one sentence for each."""
        try:
            return self._guard.undo() if self._guard else []
        except OSError as error:
            raise RepriseError(
                f"A protected path changed and cannot be restored ({error}). Check it by hand."
            ) from error

    def accept_protected(self) -> None:
        """Call when the tree wakes and nothing of it has run since `undo_protected`, to keep the user's own edits."""
        if self._guard and self._guard.changed():
            self._guard.accept()

    def explain(self, output: str) -> str:
        """One sentence on what the sandbox denied in this output and the flag that would allow it, or ""."""
        if self.proxy and (refused := self.proxy.explain()):
            return refused
        return denials.explain(output, self._policy, self._withheld, self._protected) if self._policy else ""

    async def aclose(self) -> None:
        if self.proxy:
            self.proxy.close()
        if self._guard:
            self._guard.close()
            self._guard = None
        if self._holder:
            await self._holder.aclose()


async def open_sandbox(
    rights: Rights,
    *,
    environ: Mapping[str, str],
    private: Sequence[Path],
    scratch: Path,
    readable: Sequence[Path] = (),
    stand_in: Path | None = None,
    packages_in: Home | None = None,
) -> Sandbox:
    """`private[0]` is Reprise's home, where whatever is undone is kept. Missing folders of Reprise's are made."""
    for folder in (*private, scratch, *readable):
        if not folder.exists():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    allowed, packages = AllowList(rights.allow_hosts), ""
    if rights.packages:
        from reprise.kernel_bridge.packages import install

        assert packages_in
        site = await trio.to_thread.run_sync(install, packages_in, rights.packages, environ, abandon_on_cancel=True)
        readable, packages = [*readable, site], str(site.resolve())
    variables = cell_environment(rights, environ, scratch.resolve())
    if rights.sandbox == "off":
        return Sandbox(Ticket(workspace=str(stand_in or rights.workspace)), scratch, variables, packages)

    policy = Policy(rights, environ, private, scratch, readable, stand_in)
    protected = repository.protected(Path(policy.workspace), policy.git)
    locked = [path for path in protected if path.exists() and not path.is_symlink()]
    ticket, failures = await _ticket(policy, environ), list[str]()
    for backend in BACKENDS if rights.sandbox == "auto" else (rights.sandbox,):
        try:
            ticket, holder = await _start(replace(ticket, backend=backend), policy, environ, locked)
            break
        except RepriseError as error:
            failures.append(f"{backend}: {error}")
    else:
        raise RepriseError(
            f"No sandbox works here ({'; '.join(failures)}). Install bubblewrap and allow user namespaces, "
            "or pass --sandbox off to give cells all your rights."
        )
    withheld = frozenset(environ.keys() - variables.keys())
    sandbox = Sandbox(ticket, scratch, variables, packages, policy, None, holder, withheld, protected)
    try:
        if rights.allow_hosts and not rights.allow_net:
            if not holder:  # Landlock would have to open the proxy's port on every address
                raise UsageError(
                    f"--allow-host needs bubblewrap, as {backend} cannot confine cells to a proxy"
                    f"{''.join(f' ({reason})' for reason in failures)}. Use bubblewrap, or pass --allow-net."
                )
            from reprise.kernel_bridge.sandbox.proxy import Proxy

            sandbox.proxy = Proxy(allowed)
            await sandbox.proxy.listen(ticket)
            variables |= sandbox.proxy.environ
        if not rights.read_only:
            keep_in = Path(private[0] if private else tempfile.gettempdir(), "undone")
            sandbox._guard = Guard(Path(policy.workspace), [] if backend == "landlock" else locked, keep_in)
    except BaseException:
        await sandbox.aclose()
        raise
    return sandbox


async def available(environ: Mapping[str, str]) -> dict[str, str]:
    """Each back end of this platform, with "" or the reason why it cannot be used."""
    if sys.platform == "darwin":
        return {"seatbelt": ""}
    return {"bubblewrap": await bubblewrap.unusable(environ), "landlock": landlock.unusable()}


async def _ticket(policy: Policy, environ: Mapping[str, str]) -> Ticket:
    """The part that is the same for every back end."""
    home, links = f"{policy.scratch}/home", dict.fromkeys(toolchains.DOWNLOADS, "") | policy.home_links
    return Ticket(
        workspace=policy.workspace,
        network=policy.rights.allow_net,
        other_owner=policy.other_owner,
        abi=linux.landlock_abi() if sys.platform == "linux" else 0,
        folders=(home, f"{policy.scratch}/tmp"),
        links={f"{home}/{name}": target for name, target in links.items()},
        files={} if "HOME" in policy.rights.env else await identity.git_files(home, policy, environ),
    )


async def _start(
    ticket: Ticket, policy: Policy, environ: Mapping[str, str], locked: Sequence[Path]
) -> tuple[Ticket, bubblewrap.Holder | None]:
    if ticket.backend not in BACKENDS:
        raise RepriseError("is for another operating system")
    if ticket.backend == "seatbelt":
        return replace(ticket, profile=seatbelt.profile(policy, locked)), None
    if ticket.backend == "landlock":
        if reason := landlock.unusable():
            raise RepriseError(reason)
        return replace(ticket, rules=landlock.rules(policy), call_filter=landlock.call_filter(policy)), None
    holder = await bubblewrap.hold(mounts.options(policy, locked), environ, policy.tainted, policy.other_owner)
    ticket = replace(ticket, workspace=policy.rights.workspace, rules=mounts.socket_rules(policy))
    return replace(ticket, holder=holder.pid, holder_mounts=holder.mounts), holder
