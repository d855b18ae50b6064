"""The names that every kernel starts with. Each is a thin client of the session, through `host`."""

import asyncio

from reprise.kernel_bridge.guest.api.agents import agents, llm, rlm
from reprise.kernel_bridge.guest.api.autonomy import background, goal, heartbeat
from reprise.kernel_bridge.guest.api.env import env
from reprise.kernel_bridge.guest.api.harness import harness, refine, skills
from reprise.kernel_bridge.guest.api.history import compact, history
from reprise.kernel_bridge.guest.api.mcp import mcp

NAMES: dict[str, object] = {
    "agents": agents,
    "asyncio": asyncio,
    "background": background,
    "compact": compact,
    "context": None,
    "env": env,
    "goal": goal,
    "harness": harness,
    "heartbeat": heartbeat,
    "history": history,
    "llm": llm,
    "mcp": mcp,
    "refine": refine,
    "rlm": rlm,
    "skills": skills,
}
