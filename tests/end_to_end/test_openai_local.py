"""Opt-in: a real server on this machine. docs/models.md says how to start one."""

import os

import pytest

URL = os.environ.get("REPRISE_TEST_SERVER")
MODEL = os.environ.get("REPRISE_TEST_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.mark.skipif(not URL, reason="REPRISE_TEST_SERVER is not set")
def test_a_real_server_streams_a_turn_that_replays(user):
    user.configure("max_output_tokens = 256")
    user.env["OPENAI_BASE_URL"] = URL
    done = user(
        "run", "What is the capital of France? Answer in one word.", "--model", f"openai:{MODEL}", "--name", "s"
    )
    reply = user.events("s", "model_replied")[-1]["data"]
    assert reply["stop"] == "end_turn" and reply["blocks"][-1]["text"].strip() == done.stdout.strip() != ""
    assert reply["usage"]["input"] + reply["usage"].get("cache_read", 0) > 100 and reply["usage"]["output"] > 0
    user("replay", "s")
