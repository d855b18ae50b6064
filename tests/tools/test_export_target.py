"""An export replaces an earlier export, and never a file of the user's own."""

import json
import zipfile

from support.user import steps

OWN_FILES = {
    "analysis.ipynb": json.dumps({"nbformat": 4, "metadata": {}, "cells": [{"source": "mine"}]}),
    "train.jsonl": '{"id": 1, "prompt": "mine"}\n',
    "history.bundle": "# v2 git bundle\n",
    "other.atif": json.dumps({"schema_version": "ATIF-v1.7", "agent": {"name": "another"}}, indent=1),
    "index.html": "<!doctype html>mine",
}


def test_only_an_earlier_export_is_replaced(user):
    user.play(steps("1 + 1"))
    user("run", "go", "--name", "s")
    for name, text in OWN_FILES.items():
        own = user.folder / name
        own.write_text(text)
        assert "not an earlier export" in user("export", "s", "-o", own, code=2).stderr
        assert own.read_text() == text
        own.unlink()
        user("export", "s", "-o", own)
        user("export", "s", "-o", own)

    extension = user.folder / "extension.zip"
    with zipfile.ZipFile(extension, "w") as archive:
        archive.writestr("manifest.json", "{}")
    user("export", "s", "-o", extension, code=2)

    edited = user.folder / "analysis.ipynb"
    edited.write_text(edited.read_text().replace("1 + 1", "2 + 2"))
    user("export", "s", "-o", edited, code=2)
