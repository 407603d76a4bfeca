"""`ID@REF`, in a project that is a subdirectory of its repository."""

import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from experiments.helpers import get_pass_counts, run_experiment, run_rejected_experiment, start_experiment
from support.project import API_KEY, wait_until

MAIN_AND_CURRENT = ("--baseline", "mini@main", "--challenger", "mini")
MIN_TASKS_OPTION = ("--min-tasks", 6)


@pytest.fixture
def git(project):
    def run_git(*arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(
            ["git", *identity, *arguments], cwd=project.root.parent, env=project.env, text=True
        )

    run_git("init", "-q", "-b", "main")
    (project.root.parent / ".gitignore").write_text("home\n.venv\n__pycache__\n")
    return run_git


def commit_all(git):
    git("add", ".")
    git("commit", "-qm", "Work")


def test_ref_supplies_prompt_and_recordings_and_current_checkout_supplies_checks(project, provider, git):
    provider.reply = lambda call: call.history[0]["content"]
    mini = {"id": "mini", "system_file": "prompt.md"}
    project.write("evals/prompt.md", "right")
    project.write_suite(project.write_dataset(6) | {"expect": [{"contains": "wrong"}]}, candidates=[mini])
    project.run("--record")
    commit_all(git)
    project.write("evals/prompt.md", "wrong")
    project.write_suite(project.write_dataset(6) | {"expect": [{"contains": "right"}]}, candidates=[mini])
    result, record = run_experiment(project, *MIN_TASKS_OPTION, arms=("--baseline", "@main"))
    assert (result.exit_code, get_pass_counts(record)) == (1, (6, 0))
    assert record["baseline"]["commit"] == git("rev-parse", "main").strip()

    project.run("--record")
    call_count = len(provider.calls)
    result, record = run_experiment(project, *MIN_TASKS_OPTION, arms=MAIN_AND_CURRENT, lane="deterministic")
    assert (result.exit_code, get_pass_counts(record), len(provider.calls)) == (1, (6, 0), call_count)
    assert ".evallanes" not in git("status", "--porcelain")


@pytest.mark.parametrize(
    ("install_method", "candidate"),
    [
        ("path", {"agent": "python", "function": "bot.main:run", "python": ".venv/bin/python"}),
        ("hook", {"agent": "command", "command": [".venv/bin/python", "agent.py"], "sandbox": "none"}),
        ("path", {"agent": "command", "command": ".venv/bin/python agent.py"}),
    ],
)
@pytest.mark.slow
def test_editable_package_is_imported_from_ref_worktree(project, git, install_method, candidate):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.root / ".venv"], check=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": project.root / ".venv"}))
    library = project.root.parent / "library"
    if install_method == "path":
        (packages / "bot.pth").write_text(f"{library}\n")
    else:
        (packages / "bot.pth").write_text("import bot_hook\n")
        (packages / "bot_hook.py").write_text(
            "import sys, importlib.machinery as m\n"
            "class Hook:\n"
            "    def find_spec(name, path=None, target=None):\n"
            f"        return m.PathFinder.find_spec(name, [{str(library)!r}])\n"
            "sys.meta_path.append(Hook)\n"
        )
    project.write("../library/bot/__init__.py", "")
    project.write("../library/bot/main.py", "def run(prompt): return 'ok'")
    project.write("agent.py", "import bot.main\nprint(bot.main.run(''))")
    project.write_suite(
        project.write_dataset(6), candidates=[{"id": "mini", "model": None, "price": None, **candidate}]
    )
    commit_all(git)
    if install_method == "hook":
        result, _ = run_experiment(project, *MIN_TASKS_OPTION, arms=MAIN_AND_CURRENT, lane="deterministic")
        assert "identical digests" in result.stderr
    project.write("../library/bot/main.py", "def run(prompt): return 'wrong'")
    result, record = run_experiment(project, *MIN_TASKS_OPTION, arms=MAIN_AND_CURRENT, lane="deterministic")
    assert (result.exit_code, get_pass_counts(record)) == (1, (6, 0))


def test_ref_setup_runs_once_without_api_keys_and_reruns_after_kill(project, git, tmp_path):
    mini = {"id": "mini", "agent": "command", "command": ["cat", "built.txt"], "sandbox": "none", "model": None}
    project.write_suite(project.write_dataset(6), candidates=[mini])
    project.write("pytest.ini", "[pytest]\nnorecursedirs = none")
    project.write("test_mine.py", "def test_mine(): pass")
    commit_all(git)
    project.write("built.txt", "ok")
    result, record = run_experiment(project, *MIN_TASKS_OPTION, arms=MAIN_AND_CURRENT, lane="deterministic")
    assert (result.exit_code, record["reason"]) == (3, "baseline_broken")

    log_path, unblock_path = tmp_path / "home/log", tmp_path / "home/unblock"
    setup = ("--setup", f"env >> {log_path}; until [ -e {unblock_path} ]; do sleep 0.05; done; echo ok > built.txt")
    process = start_experiment(project, *setup, arms=MAIN_AND_CURRENT, lane="deterministic")
    wait_until(log_path.exists)
    process.send_signal(signal.SIGKILL)
    process.wait()
    unblock_path.touch()
    for seed in (1, 2):
        _, record = run_experiment(project, *setup, "--seed", seed, arms=MAIN_AND_CURRENT, lane="deterministic")
        assert get_pass_counts(record) == (6, 6)
    assert log_path.read_text().count("LANG=") == 2 and API_KEY not in log_path.read_text()
    assert len(git("worktree", "list").splitlines()) == 3 and "prunable" not in git("worktree", "list")
    assert "1 passed" in project.run_pytest("-q").stdout


def test_arms_that_share_code_are_rejected(project, provider, git):
    node = {"id": "node", "agent": "command", "command": ["sh", "agent.js"], "sandbox": "none"}
    project.write_suite(
        project.write_dataset(6),
        candidates=[{"id": "service", "agent": "http", "url": provider.url, "model": None, "price": None}, node],
    )
    for name in ("agent.js", "package.json", "packages/bot/index.js"):
        project.write(name, "")
    commit_all(git)
    (project.root / "node_modules").mkdir()
    (project.root / "node_modules/bot").symlink_to("../packages/bot")
    stderr = run_rejected_experiment(project, arms=("--baseline", "service@main", "--challenger", "node@main"))
    assert "cannot select the code that serves a URL" in stderr and "through node_modules/bot" in stderr

    packages = project.write(".venv/lib/python3.11/site-packages/bot.pth", "")
    stderr = run_rejected_experiment(
        project, "--setup", f"mkdir -p node_modules/bot; pwd > {packages}", arms=("--baseline", "node@main")
    )
    assert "installed from a ref's worktree" in stderr and not provider.calls


def test_unusable_ref_is_rejected(project, git):
    script = project.write("agent.sh", "echo ok")
    project.write_suite(
        project.write_dataset(6), candidates=[{"id": "mini", "agent": "command", "command": ["sh", str(script)]}]
    )
    commit_all(git)
    stderr = run_rejected_experiment(project, arms=("--baseline", "mini@--all", "--challenger", "other@main"))
    assert "git has no commit '--all'" in stderr and "unknown candidate 'other' at main" in stderr
    assert "main:evals/suite.yaml:" in (stderr := run_rejected_experiment(project, arms=MAIN_AND_CURRENT))
    assert "would use agent.sh from the current checkout" in stderr
    assert "--setup exited with code 7" in run_rejected_experiment(project, "--setup", "exit 7", arms=MAIN_AND_CURRENT)
    assert len(git("worktree", "list").splitlines()) == 2
