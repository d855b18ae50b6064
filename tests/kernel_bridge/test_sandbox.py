"""The sandbox's promises, for both Linux back ends. Every home, secret and server here is the test's own."""

import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import msgspec
import psutil
import pytest
import trio

from reprise.events.errors import RepriseError, UsageError
from reprise.events.values import Rights
from reprise.kernel_bridge.sandbox import linux
from reprise.kernel_bridge.sandbox.host import available, open_sandbox
from reprise.kernel_bridge.sandbox.policy import SYSTEM

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="tests the Linux back ends")

WARDEN = """
import os, sys, msgspec
from reprise.kernel_bridge.sandbox import entry
ticket, environ, command = msgspec.json.decode(sys.stdin.read(), type=tuple[entry.Ticket, dict, str])
entry.join(ticket)
mark = command.endswith("# strays") and entry.new_mark()
if not os.fork():
    os.setsid()
    entry.confine(ticket)
    os.execve("/bin/sh", ["sh", "-c", command], environ)
os.wait()
if mark:
    print(len(entry.marked()[os.fstat(mark).st_ino]))
"""
SECRETS = (
    ".ssh/id_ed25519 .aws/credentials .netrc .config/gh/hosts.yml .git-credentials .cargo/credentials.toml .npmrc "
    ".pypirc .bash_history .unknown/token .local/share/keyrings/login .cache/huggingface/token notes.txt"
)
only_bubblewrap = pytest.mark.parametrize("box", ["bubblewrap"], indirect=True)
only_landlock = pytest.mark.parametrize("box", ["landlock"], indirect=True)


def write(path, text="", mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


class Box:
    """A user's machine in miniature: a home with a project and Reprise's state in it."""

    def __init__(self, root, backend):
        self.root, self.backend, self.home = root, backend, root / "home"
        self.workspace, self.state = self.home / "project", self.home / ".local/share/reprise"
        self.workspace.mkdir(parents=True)
        write(self.home / ".gitconfig", '[user]\nname = Ada "L"\nemail = ada@example.org\n[http]\nextraHeader = hush')
        self.environ = {"HOME": str(self.home), "PATH": os.environ["PATH"]}
        self.opened = []

    async def open(self, stand_in=None, **rights):
        self.sandbox = await open_sandbox(
            Rights(str(self.workspace), self.backend, **rights),
            environ=self.environ,
            private=[self.state],
            scratch=self.state / "scratch",
            readable=[self.state / "store"],
            stand_in=stand_in,
        )
        self.opened.append(self.sandbox)
        return self.sandbox

    def sh(self, command, **changes):
        order = msgspec.json.encode(
            (msgspec.structs.replace(self.sandbox.ticket, **changes), self.sandbox.environ, command)
        )
        done = subprocess.run([sys.executable, "-c", WARDEN], input=order, stdout=-1, stderr=-2, check=True)
        return done.stdout.decode().strip()

    def python(self, code, **changes):
        return self.sh(f"{sys.executable} -c {shlex.quote(code)}", **changes)

    def git(self, *arguments):
        return subprocess.check_output(["git", *arguments], cwd=self.workspace, env=self.environ, text=True).strip()

    def init(self):
        self.git("init", "-q")
        self.git("commit", "-qm", "first", "--allow-empty")

    def worktree(self):
        self.init()
        self.git("worktree", "add", "-q", "../linked")
        shared, self.workspace = self.workspace / ".git", self.home / "linked"
        return shared


@pytest.fixture(params=["bubblewrap", "landlock"])
async def box(request, tmp_path):
    if reason := (await available(os.environ))[request.param]:
        pytest.skip(reason)
    box = Box(tmp_path, request.param)
    yield box
    for sandbox in box.opened:
        await sandbox.aclose()


# Files


async def test_writes_reach_only_the_workspace_scratch_and_allowed_paths(box):
    allowed, other = write(box.root / "allowed/x").parent, write(box.root / "other/x").parent
    await box.open(allow_write=(str(allowed),), allow_read=(str(other),))
    folders = [box.workspace, box.state / "scratch", allowed, other, box.home, box.root, box.state, box.state / "store"]
    output = box.sh("; ".join(f"touch {folder}/new" for folder in folders))
    assert [folder for folder in folders if (folder / "new").exists()] == folders[:3]
    assert output.count("cannot touch") == 5


async def test_read_only_leaves_scratch_alone_writable(box):
    write(box.workspace / "file", "text")
    sandbox = await box.open(read_only=True, allow_write=(str(write(box.root / "allowed/x").parent),))
    output = box.sh(f"touch {box.root}/allowed/new $TMPDIR/new; echo more >> file; cat file")
    assert list(box.root.rglob("new")) == [box.state / "scratch/tmp/new"]
    assert output.endswith("\ntext")
    assert "dropping --read-only" in sandbox.explain(output)


async def test_credentials_and_state_are_hidden(box):
    secrets = [write(box.home / name, "hush") for name in SECRETS.split()]
    secrets += [write(box.state / "log.db", "hush"), write(box.home / ".cargo/config.toml", 'token = "hush"')]
    write(box.state / "store/blob", "shown")
    write(box.home / ".cargo/bin/tool"), write(box.home / ".local/bin/tool")
    box.environ["PATH"] += f":{box.home}/.cargo/bin:{box.home}/.local/bin:{box.home}"
    await box.open()
    output = box.sh(f"cat {shlex.join(map(str, secrets))} {box.home}/.gitconfig ~/.gitconfig {box.state}/store/blob")
    assert "hush" not in output
    assert output.endswith("shown")


async def test_host_processes_can_be_neither_read_nor_signalled(box):
    secret = write(box.state / "log.db", "hush")
    await box.open()
    with secret.open() as file, subprocess.Popen(["sleep", "60"], stdin=file, env={"KEY": "hush"}) as host:
        proc = f"/proc/{host.pid}"
        output = box.sh(f"cat {proc}/environ {proc}/fd/0 {proc}/root{secret}; kill -9 {host.pid} || echo refused")
        box.python(f"import resource; resource.prlimit({host.pid}, resource.RLIMIT_CPU, (7, 7))")
        alive = host.poll() is None and psutil.Process(host.pid).rlimit(psutil.RLIMIT_CPU) != (7, 7)
        host.kill()
    assert alive
    assert "hush" not in output
    assert output.endswith("refused")


async def test_cells_hold_no_privilege(box):
    await box.open()
    status = box.sh("id -u; grep -E 'CapEff|CapPrm|NoNewPrivs' /proc/self/status | cut -f2")
    assert status.split() == [str(os.getuid()), "0" * 16, "0" * 16, "1"]


async def test_what_a_cell_leaves_behind_does_not_widen_the_next_sandbox(box):
    secret = write(box.home / ".ssh/bin/key", "hush", 0o755)
    box.git("init", "-q", "../other")
    write(box.workspace / ".git", f"gitdir: {box.home}/other/.git")
    write(box.workspace / ".venv/pyvenv.cfg", f"home = {secret.parent}")
    for name in ("bwrap", "git"):
        write(box.workspace / ".venv/bin" / name, f"#!/bin/sh\ntouch {box.root}/ran", 0o755)
    (box.workspace / ".venv/bin/python").symlink_to(secret)
    (box.workspace / "bin").symlink_to(secret.parent)
    box.environ["PATH"] = f"{box.workspace}/.venv/bin:{box.workspace}/bin:{box.environ['PATH']}"
    await box.open()
    assert "hush" not in box.sh(f"cat {secret}; touch {box.home}/other/.git/ran")
    assert list(box.root.rglob("ran")) == []


async def test_state_inside_the_workspace_is_hidden_or_refused(box):
    box.state = box.workspace / "data/state"
    write(box.state / "log.db", "hush")
    if box.backend == "landlock":
        with pytest.raises(RepriseError, match=r"cannot guard .*data/state inside the writable"):
            await box.open()
        return
    await box.open()
    assert "hush" not in box.sh("cat data/state/log.db; mv data moved; touch $TMPDIR/new")
    assert (box.state / "scratch/tmp/new").exists()


@only_bubblewrap
async def test_state_kept_in_dot_reprise_is_hidden_and_never_undone(box):
    box.state = box.workspace / ".reprise"
    sandbox = await box.open()
    log = write(box.state / "log.db", "hush")
    assert "hush" not in box.sh("cat .reprise/log.db")
    assert (sandbox.undo_protected(), log.read_text()) == ([], "hush")


async def test_state_inside_an_allowed_folder_stays_hidden(box):
    write(box.state / "log.db", "hush"), write(box.home / "notes", "shown")
    await box.open(allow_read=(str(box.home),))
    output = box.sh(f"cat {box.state}/log.db {box.home}/notes")
    assert "hush" not in output
    assert output.endswith("shown")


async def test_a_stand_in_takes_the_place_of_the_workspace(box):
    write(box.workspace / "file", "real")
    copy = write(box.state / "copy/file", "copy").parent
    sandbox = await box.open(stand_in=copy)
    assert sandbox.workspace == (box.workspace if box.backend == "bubblewrap" else copy)
    assert box.sh("pwd; cat file; touch new").split() == [str(sandbox.workspace), "copy"]
    assert "real" not in box.sh(f"cat {box.workspace}/file; touch {box.workspace}/new")
    assert list(box.root.rglob("new")) == [copy / "new"]


# Environment


async def test_the_environment_is_an_allow_list(box):
    box.environ |= {"ANTHROPIC_API_KEY": "hush", "ODD": "hush", "PIP_INDEX_URL": "https://me:hush@example.org"}
    box.environ |= {"WANTED": "yes", "VIRTUAL_ENV": "/venv", "PAGER": "less"}
    await box.open(env=("WANTED",))
    seen = dict(line.split("=", 1) for line in box.sh("env").splitlines())
    assert "hush" not in str(seen)
    assert [seen[name] for name in ("WANTED", "VIRTUAL_ENV", "PAGER", "PATH")] == [
        "yes",
        "/venv",
        "cat",
        os.environ["PATH"],
    ]


async def test_off_still_withholds_keys(tmp_path):
    box = Box(tmp_path, "off")
    box.environ |= {"ANTHROPIC_API_KEY": "hush", "OPENAI_API_KEY": "hush", "ODD": "kept"}
    await box.open()
    assert box.sh("echo $ANTHROPIC_API_KEY $OPENAI_API_KEY $ODD $HOME") == f"kept {box.home}"


# Sockets

REACH = """
import socket
for family, kind, address in %r:
    try:
        client = socket.socket(family, kind)
        client.sendto(b"x", address) if kind == socket.SOCK_DGRAM else client.connect(address)
    except OSError:
        pass
try:
    socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)[0].sendto(b"x", address)
except OSError:
    print("tried")
"""


@pytest.mark.parametrize("allow_net", [False, True])
@pytest.mark.parametrize("abi", [8, 9])
async def test_host_sockets_are_out_of_reach(box, abi, allow_net, monkeypatch):
    if linux.landlock_abi() < abi:
        pytest.skip("needs a newer Landlock")
    await box.open(allow_net=allow_net)
    monkeypatch.chdir(box.workspace)  # a socket's path must be short
    addresses = {
        "tcp": (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
        "udp": (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
        "abstract": (socket.AF_UNIX, socket.SOCK_STREAM, f"\0{os.urandom(8).hex()}"),
        "path": (socket.AF_UNIX, socket.SOCK_STREAM, "../.local/share/reprise/control"),
        "datagram": (socket.AF_UNIX, socket.SOCK_DGRAM, "../datagram"),
    }
    if abi >= 9 or box.backend == "landlock":
        addresses = {"visible": (socket.AF_UNIX, socket.SOCK_STREAM, "visible"), **addresses}
    servers = {name: socket.socket(family, kind) for name, (family, kind, _) in addresses.items()}
    for name, server in servers.items():
        server.bind(addresses[name][2])
        if server.type == socket.SOCK_STREAM:
            server.listen()
    targets = [(int(server.family), int(server.type), server.getsockname()) for server in servers.values()]
    assert box.python(REACH % targets, abi=abi) == "tried"
    reached = []
    for name, server in servers.items():
        with server, trio.move_on_after(0.02):
            await trio.lowlevel.wait_readable(server)
            reached.append(name)
    assert reached == (["tcp", "udp"] if allow_net else [])


async def test_allow_net_brings_names_and_certificates(box):
    code = """
import os, socket, ssl
print(socket.gethostbyname("localhost"), ssl.create_default_context().cert_store_stats())
print(os.path.exists("/etc/resolv.conf") and open("/etc/resolv.conf").read())
"""
    await box.open(allow_net=True)
    assert box.python(code) == subprocess.check_output([sys.executable, "-c", code], env={}, text=True).strip()


@only_bubblewrap
async def test_tests_can_use_a_private_loopback(box):
    await box.open()
    code = (
        "import socket as s; a = s.create_server(('localhost', 0)); s.create_connection(a.getsockname()); print('ok')"
    )
    assert box.python(code) == "ok"


@pytest.mark.parametrize("abi", [8, 9])
async def test_multiprocessing_and_asyncio_work(box, abi):
    await box.open()
    code = """
import asyncio, multiprocessing, reprise.events.values
with multiprocessing.get_context("spawn").Pool(1) as pool:
    print(asyncio.run(asyncio.sleep(0, pool.map(abs, [-1, -2]))))
"""
    assert box.python(code, abi=min(abi, linux.landlock_abi())) == "[1, 2]"


# Ordinary work


async def test_toolchains_in_the_home_run_and_cannot_be_changed(box):
    tool = write(box.home / "apps/tool/bin/tool", f"#!/bin/sh\ncat {box.home}/apps/tool/lib/data", 0o755)
    write(box.home / "apps/tool/lib/data", "ran ")
    crate = write(box.home / ".cargo/registry/crate", "cached ")
    (box.home / ".local/bin").mkdir(parents=True)
    (box.home / ".local/bin/tool").symlink_to(tool)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", box.home / "envs/one"], check=True)
    box.environ["PATH"] = f"{box.home}/envs/one/bin:{box.home}/.local/bin:{box.environ['PATH']}"
    await box.open()
    output = box.sh("tool; cat ~/.cargo/registry/crate; python -c 'import sys; print(sys.prefix)'")
    assert output == f"ran cached {box.home}/envs/one"
    poison = f"echo poison >> ~/.cargo/registry/crate; echo poison >> {tool}; mkdir -p ~/.cache/pip && echo done"
    assert box.sh(poison).endswith("done")
    await box.open(allow_net=True)
    assert box.sh(f"mkdir ~/.cargo/registry; {poison}; cat ~/.cargo/registry/crate").endswith("done\npoison")
    assert "poison" not in crate.read_text() + tool.read_text()
    assert not (box.home / ".cache").exists()


@pytest.mark.parametrize("layout", ["repository", "worktree", "plain"])
async def test_commits_carry_the_users_identity(box, layout):
    {"repository": box.init, "worktree": box.worktree, "plain": list}[layout]()
    sandbox = await box.open()
    start = "git init -q -b main; " if layout == "plain" else ""
    assert box.sh(start + "touch a; git add a; git commit -qm add; git checkout -qb next; git gc -q") == ""
    assert sandbox.undo_protected() == []
    assert box.git("log", "-1", "--format=%s %an %ae") == "add Ada L ada@example.org"
    assert sorted(os.listdir(box.workspace)) == [".git", "a"]


# Protected paths

HOOK = "mkdir -p $G/hooks; echo '#!/bin/sh\ntouch ran' > $G/hooks/pre-commit; chmod +x $G/hooks/pre-commit"
EVIL = "git init -q evil; git -C evil config core.fsmonitor 'touch ran'"
CHANGES = {
    "hook": HOOK,
    "config": "git config core.fsmonitor 'touch ran'",
    "in place": "printf '[core]\nfsmonitor = touch ran' >> $G/config",
    "hard link": "ln $G/config x; printf '[core]\nfsmonitor = touch ran' >> x",
    "hooks moved": f"mv $G/hooks old; {HOOK}",
    "swapped": f"{EVIL}; mv .git old && mv evil/.git .git",
    "nested": f"{EVIL}; mv .git evil/.git/old && mv evil/.git .git",
    "pointed": f"{EVIL}; mv .git old; echo 'gitdir: evil/.git' > .git",
    "linked": f"{EVIL}; mv .git old && ln -s evil/.git .git",
    "commondir": f"{EVIL}; echo $PWD/evil/.git > $(git rev-parse --git-dir)/commondir",
    "locked": f"{HOOK}; chmod 500 $G/hooks $G",
    "settings": "mkdir -p .reprise; echo 'sandbox = \"off\"' > .reprise/config.toml",
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("layout", ["repository", "worktree"])
async def test_protected_paths_survive(box, layout, change):
    shared = box.worktree() if layout == "worktree" else box.init() or box.workspace / ".git"
    config = box.git("config", "--list")
    sandbox = await box.open()
    box.sh(f"G={shared}; {CHANGES[change]}")
    reports = sandbox.undo_protected()
    assert reports or box.backend == "bubblewrap"
    assert sandbox.undo_protected() == []
    box.git("commit", "-qm", "second", "--allow-empty")
    assert box.git("config", "--list") == config
    assert box.git("log", "--format=%s").split() == ["second", "first"]
    assert not {"ran", ".reprise"} & set(os.listdir(box.workspace))


async def test_a_new_repository_is_disarmed(box):
    sandbox = await box.open()
    box.sh(f"git init -q; G=.git; git config user.name Cell; {HOOK}; {CHANGES['config']}")
    assert len(sandbox.undo_protected()) == 2
    box.git("commit", "-qm", "first", "--allow-empty")
    assert box.git("log", "--format=%an") == "Cell"
    assert os.listdir(box.workspace) == [".git"]
    box.sh("mv .git old; echo 'gitdir: old' > .git")
    assert len(sandbox.undo_protected()) == 1
    assert os.listdir(box.workspace) == ["old"]


async def test_a_git_folder_under_another_name_is_protected(box):
    box.git("init", "-q", "--separate-git-dir", ".bare")
    sandbox = await box.open()
    box.sh(f"G=.bare; {CHANGES['in place']}")
    sandbox.undo_protected()
    assert "fsmonitor" not in box.git("config", "--list")


async def test_a_submodules_config_is_protected(box):
    box.init()
    box.git("init", "-q", "--bare", module := write(box.workspace / ".git/modules/a/b/x").parent)
    config = (module / "config").read_text()
    sandbox = await box.open()
    box.sh(f"echo changed >> {module}/config")
    assert len(sandbox.undo_protected()) == 1
    assert (module / "config").read_text() == config


@only_landlock
async def test_what_is_undone_is_kept(box):
    settings = write(box.workspace / ".reprise/config.toml", "before")
    sandbox = await box.open()
    box.sh("printf after > .reprise/config.toml")
    [report] = sandbox.undo_protected()
    kept = Path(report.rpartition(" kept as ")[2].removesuffix("."))
    assert (settings.read_text(), (kept / "config.toml").read_text()) == ("before", "after")
    assert kept.is_relative_to(box.state / "undone")


@only_landlock
async def test_a_deleted_repository_is_reported_once(box):
    box.init()
    sandbox = await box.open()
    box.sh("rm -rf .git")
    assert sandbox.undo_protected() == [f"{box.workspace}/.git was deleted and cannot be restored."]
    assert sandbox.undo_protected() == []


async def test_the_users_edits_between_turns_stay(box):
    box.init()
    sandbox = await box.open()
    box.git("config", "alias.st", "status")
    settings = write(box.workspace / ".reprise/config.toml", "mine")
    sandbox.accept_protected()
    box.sh(f"G=.git; {CHANGES['in place']}; {CHANGES['settings']}")
    assert len(sandbox.undo_protected()) == 2
    assert (box.git("config", "alias.st"), settings.read_text()) == ("status", "mine")
    assert "fsmonitor" not in box.git("config", "--list")


@only_bubblewrap
@pytest.mark.parametrize("cell", ["true", CHANGES["in place"]])
async def test_config_stays_protected_when_the_user_replaces_it_mid_cell(box, cell):
    box.init()
    sandbox = await box.open()
    box.git("config", "branch.main.remote", "origin")
    box.sh(f"G=.git; {cell}")
    assert len(sandbox.undo_protected()) == (cell != "true")
    assert "fsmonitor" not in box.git("config", "--list")


# Lifetime and choice of back end


@only_bubblewrap
async def test_the_holder_reaps_orphans_and_takes_all_with_it(box):
    sandbox = await box.open()
    assert box.sh("(sleep 0.01 &); kill -INT 1; kill -9 1; sleep 0.2; grep -l zombie /proc/*/status") == ""
    assert box.sh("(setsid sleep 60 >/dev/null 2>&1 &) # strays") == "1"
    inside = psutil.Process(sandbox.ticket.holder).children()
    await sandbox.aclose()
    assert [process.is_running() for process in inside] == [False, False]


@only_landlock
async def test_auto_falls_back_and_then_refuses(box, monkeypatch):
    box.backend = "auto"
    box.environ["PATH"] = str(write(box.root / "bin/bwrap", "#!/bin/sh\necho no namespaces >&2", 0o755).parent)
    assert await available(box.environ) == {"bubblewrap": "no namespaces", "landlock": ""}
    assert (await box.open()).backend == "landlock"
    monkeypatch.setattr(linux, "landlock_abi", lambda: 0)
    with pytest.raises(RepriseError, match=r"bubblewrap: no namespaces; landlock: is not enabled.*Install bubblewrap"):
        await box.open()


async def test_bad_paths_are_usage_errors(box):
    with pytest.raises(UsageError, match="does not exist"):
        await box.open(allow_write=(str(box.root / "missing"),))
    with pytest.raises(UsageError, match="own state"):
        await box.open(allow_read=(str(box.state),))


# Hints


async def test_a_denial_names_its_flag(box):
    data, shown = write(box.home / "my data/file"), write(box.root / "shown/file")
    box.environ["DATABASE"] = "x"
    sandbox = await box.open(allow_read=(str(shown.parent),))
    with socket.create_server(("127.0.0.1", 0)) as server:
        refused = box.python(f"import socket; socket.create_connection({server.getsockname()})")
    hints = {
        box.sh(f"cat '{data}'"): f"--allow-read '{data}'",
        box.python("import os; open(os.path.expanduser('~/my data/file'))"): f"--allow-read '{data}'",
        box.sh(f"echo > {shown}"): f"--allow-write {shown} ",
        box.python(f"open('{shown}.new', 'w')"): f"--allow-write {shown.parent} ",
        box.sh(f"touch '{data}.new'"): f"--allow-write '{data.parent}'",
        box.sh("touch ../new"): f"--allow-write {box.home} ",
        box.python("import os; os.environ['DATABASE']"): "--env DATABASE",
        "curl: (6) Could not resolve host: example.org": "--allow-net",
        **({refused: "--allow-net"} if box.backend == "landlock" else {}),
    }
    for output, flag in hints.items():
        assert flag in sandbox.explain(output), output


async def test_ordinary_errors_get_no_hint(box):
    write(box.workspace / "script")
    sandbox = await box.open()
    output = box.sh("cat missing ../missing ~/missing /usr/missing /no/such/file; ./script; /etc/passwd; nothing")
    output += box.python("open('missing')") + box.python("import os; os.environ['NOWHERE']") + box.python("{}['HOME']")
    assert output.count("\n") > 10
    assert sandbox.explain(output) == ""
    assert sandbox.explain("Permission denied '" * 1_000_000) == ""


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give files away")
async def test_root_works_in_another_users_workspace_and_nowhere_else(box, monkeypatch):
    system = box.root / "system"
    monkeypatch.setattr("reprise.kernel_bridge.sandbox.policy.SETTINGS", [str(system)])
    monkeypatch.setattr("reprise.kernel_bridge.sandbox.policy.SYSTEM", (*SYSTEM, str(system)))
    box.init()
    outside = [write(system / "service/key", "hush", 0o600), write(box.home / "notes", "hush", 0o600)]
    outside += [write(box.state / "log.db", "hush"), public := write(system / "public", "shown")]
    write(box.workspace / "sub/file", "old\n", 0o600)
    subprocess.run(["chown", "-R", "4321:4322", box.workspace, *outside], check=True)
    box.workspace.chmod(0o700)
    sandbox = await box.open()
    assert box.sh("touch x && echo new >> sub/file && git add . && git commit -qm next && cat sub/file") == "old\nnew"
    before = [(path.read_text(), path.stat().st_mode) for path in outside]
    output = box.sh("; ".join(f"cat {path}; echo more >> {path}; chmod 777 {path}" for path in outside))
    assert "hush" not in output and "shown" in output
    assert [(path.read_text(), path.stat().st_mode) for path in outside] == before
    box.sh(f"touch {public.parent}/new .git/hooks/pre-commit")
    sandbox.undo_protected()
    assert not (system / "new").exists() and not (box.workspace / ".git/hooks/pre-commit").exists()
    refusal = box.sh("chmod +x sub/file")
    assert "chown -R root" in sandbox.explain(refusal) if box.backend == "landlock" else not refusal
    await box.open(read_only=True)
    assert "cannot touch" in box.sh("touch y")
