"""What the model is told at the start of each context, before the task."""

from msgspec.json import encode

from reprise.events.mcp import ENVIRONMENT
from reprise.events.session import SessionCreated


def opening(setup: SessionCreated) -> str:
    config, rights = setup.config, setup.config.rights
    lines = [f"You are {setup.name!r}. Working folder: {config.cwd}"]
    if setup.parent:
        lines.append("You are a sub-agent: your final reply goes to your parent as your answer.")
    if setup.depth >= config.max_depth:
        lines.append("You are at the depth limit, so rlm() is not available to you.")
    if rights.sandbox != "off":
        writable = ["$TMPDIR"] if rights.read_only else [rights.workspace, "$TMPDIR", *rights.allow_write]
        lines.append(
            f"Sandbox: you can write to {', '.join(writable)}. Network: {'on' if rights.allow_net else 'off'}."
        )
    if shown := [*rights.allow_read, *(f"${name}" for name in rights.env), *(["the GPU"] if rights.allow_gpu else [])]:
        lines.append(f"You were also given: {', '.join(shown)}")
    if rights.allow_hosts and not rights.allow_net:
        lines.append(f"Through the proxy in $HTTPS_PROXY you can reach: {', '.join(rights.allow_hosts)}")
    if rights.packages:
        lines.append(f"Installed for the kernel: {', '.join(rights.packages)}")
    if servers := [name for name in rights.mcp if name != ENVIRONMENT]:
        lines.append(
            f"MCP servers: {', '.join(servers)}. print(mcp.SERVER) lists its tools; await mcp.SERVER.TOOL(**arguments)"
        )
    if config.gates:
        lines.append(f"You are done only when these commands pass. They run when you answer: {list(config.gates)}")
    if setup.context:
        lines.append(setup.context.preview)
    if config.schema is not None:
        lines.append(f"Your final reply must be only JSON that fits this schema: {encode(config.schema).decode()}")
    return "\n".join(lines)
