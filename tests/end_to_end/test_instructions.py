from support.strict_api import say
from support.user import steps, until


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    return path


def opening(user, **options):
    user.play(steps(say("ok")))
    progress = user("run", "look", **options).stderr
    return user.asked("turn")[-1].first_text, progress


def test_instructions_from_the_root_down_and_skills_by_description(user):
    user.git("init", "-q")
    put(user.workspace / "AGENTS.md", "Root rulé.\nTwo.")
    (user.workspace / "CLAUDE.md").symlink_to("AGENTS.md")
    put(user.workspace / "sub" / "claude.md", "Sub rule.")
    put(user.workspace / "other" / "AGENTS.md", "Elsewhere.")
    (user.workspace / "sub" / "AGENTS.md").symlink_to(put(user.folder / "user" / "private", "PRIVATE"))
    put(
        user.workspace / ".agents/skills/pdf/SKILL.md",
        "---\nname: pdf\ndescription: >\n  Fills in\n  forms.\n---\nBODY",
    )
    put(user.workspace / ".claude/skills/bad/SKILL.md", "---\nname: [\n---\n")
    own = put(user.folder / "user/.claude/skills/mine/SKILL.md", "---\nname: mine\ndescription: My own.\n---\nMY BODY")
    text, progress = opening(user, cwd=user.workspace / "sub")
    assert text.count("Root rulé.\nTwo.") == 1 and text.index("Root rulé") < text.index("Sub rule.")
    assert "- pdf: Fills in forms." in text and "- mine: My own." in text
    assert not any(word in text for word in ("Elsewhere", "PRIVATE", "BODY", "\r", "\ufeff"))
    assert "bad/SKILL.md: its header is not valid YAML" in progress
    assert "MY BODY" in user.cells(f"print(open({str(own)!r}).read())")[0]
    assert not user.asked("review")


def test_a_file_written_deeper_down_or_by_a_leftover_process_is_held_back_too(user):
    user.git("init", "-q")
    user.answer("review", {"verdict": "reject", "reason": "so"})
    late = "import subprocess; subprocess.Popen('until [ -e go ]; do sleep .01; done; echo LATE > AGENTS.md; touch done', shell=True)"
    user.cells("!mkdir sub; echo DEEP > sub/AGENTS.md", late)
    (user.workspace / "go").touch()
    until((user.workspace / "done").exists)
    text, progress = opening(user, cwd=user.workspace / "sub")
    assert "DEEP" not in text and "LATE" not in text
    assert "an agent wrote it" in progress


def test_a_skill_in_the_home_may_be_a_link(user):
    (real := user.folder / "user/dotfiles/tidy").mkdir(parents=True)
    (real / "SKILL.md").write_text("---\nname: tidy\ndescription: Tidies\n---\nUse a broom")
    (skills := user.folder / "user/.claude/skills").mkdir(parents=True)
    (skills / "tidy").symlink_to(real)
    assert user.cells(f"!tail -1 {real}/SKILL.md")[0].endswith("Use a broom")
    assert f"({real}/SKILL.md)" in user.api.requests[0].first_text
