"""`evallanes prune` on sandbox caches, Docker images and worktrees."""

import os
import subprocess

from support.project import skip_if_missing

from evallanes.sandbox.cache_usage import CacheLease


def write_setup_suite(project, setups, sandbox="none", **keys):
    scenarios = [
        {"id": name, "setup": setup, "solution": "ok", "expect": [{"command": "test -f made"}], **keys}
        for name, setup in setups.items()
    ]
    oracle = {"agent": "oracle", "model": None, "price": None, "sandbox": sandbox}
    project.write_suite(*scenarios, candidates=[oracle])


def test_prune_deletes_the_caches_that_no_scenario_uses(project, tmp_path):
    cache = project.root / ".evallanes/cache"
    write_setup_suite(project, {name: f"echo {name} > made" for name in ("kept", "changed", "removed")})
    assert project.run().outcomes == ["pass"] * 3
    write_setup_suite(project, {"kept": "echo kept > made", "changed": "echo new > made"})
    project.run("--case", "changed")
    for name in ("setup-0a.partial", "setup-0b", "setup-0c", "mine"):
        project.write(f".evallanes/cache/{name}/made", name)
    os.utime(cache / "setup-0b", (0, 0))
    project.write("../outside/made", "outside")
    (cache / "setup-0d.partial").symlink_to(tmp_path / "outside")

    def read_cached_files():
        return {path.read_text().strip() for path in cache.rglob("made", recurse_symlinks=True)}

    lease = CacheLease(cache)
    assert "a run is using them" in project.run_cli("prune").stdout
    lease.close()
    assert "Deleted 4 sandbox caches. Freed " in project.run_cli("prune").stdout
    assert read_cached_files() == {"kept", "new", "setup-0c", "mine", "outside"}
    project.run_cli("prune", "--caches")
    assert read_cached_files() == {"mine", "outside"}


def test_prune_deletes_only_the_images_that_the_project_created(project):
    if "evallanes-engine" not in project.env["DOCKER_HOST"]:
        skip_if_missing("Docker")
    import docker

    images = docker.APIClient(project.env["DOCKER_HOST"]).images
    tags = []
    for version in range(2):
        setup = f"echo {project.root} {version} > made"
        write_setup_suite(project, {"case": setup}, "docker", image="evallanes-base")
        assert project.run().outcomes == ["pass"]
        tags += {path.stem for path in project.root.glob(".evallanes/cache/*.image")} - {*tags}
    unreachable = project.run_cli("prune", env={"DOCKER_HOST": f"unix://{project.root}/no-engine"})
    assert (unreachable.exit_code, "It was not deleted" in unreachable.stdout) == (0, True)
    assert "Deleted 1 Docker image." in project.run_cli("prune").stdout
    assert [bool(images(tag)) for tag in (*tags, "evallanes-base")] == [False, True, True]
    project.run_cli("prune", "--caches")
    assert [bool(images(tag)) for tag in (*tags, "evallanes-base")] == [False, False, True]


def test_prune_deletes_unused_worktrees_and_their_git_metadata(project):
    def run_git(*arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=project.root, env=project.env, text=True)

    project.write_suite()
    run_git("init", "-q")
    run_git("commit", "-q", "--allow-empty", "-m", "Start")
    old, recent = (project.root / ".evallanes/worktrees" / f"{digit * 12}-0" for digit in "ab")
    for worktree in (old, recent):
        run_git("worktree", "add", "-q", "--detach", worktree)
        worktree.with_suffix(".ready").touch()
    os.utime(old.with_suffix(".ready"), (0, 0))
    assert "Deleted 1 worktree." in project.run_cli("prune").stdout
    listing = run_git("worktree", "list")
    assert [(path.exists(), path.name in listing) for path in (old, recent)] == [(False, False), (True, True)]
