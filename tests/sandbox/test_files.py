import asyncio
import subprocess

import pytest

from evallanes.sandbox import FileTooLargeError, Repository, SandboxError, Sandboxes


async def test_workspace_is_fresh_copy_of_source_directory_and_files(sandboxes, backend_config, tmp_path):
    source = tmp_path / "source"
    (source / "sub").mkdir(parents=True)
    (source / "sub/run").write_text("echo ran")
    (source / "sub/run").chmod(0o755)
    (source / "link").symlink_to("sub/run")
    (source / "note").write_text("old")
    (source / "answers").write_text("42")
    config = backend_config(source=source, files={"note": "new"}, hidden=[source / "answers"])
    for _ in range(2):
        async with sandboxes.open(config) as sandbox:
            result = await sandbox.run(
                "./link; ls; cat note ~/left $TMPDIR/left; echo x | tee note ~/left $TMPDIR/left >&2"
            )
            assert result.stdout == b"ran\nlink\nnote\nsub\nnew"
    assert (source / "note").read_text() == "old"


@pytest.fixture
def repository(tmp_path):
    directory = tmp_path / "repository"
    directory.mkdir()
    commit_command = "git add . && git -c user.name=a -c user.email=a@example.com commit -qm c"
    script = (
        f"git init -q && echo 1 >a && {commit_command} && git tag v1"
        f" && echo 2 >a && echo 42 >answers && {commit_command}"
    )
    subprocess.run(script, shell=True, cwd=directory, check=True)
    return directory


async def test_hidden_files_are_excluded_from_git_objects(sandboxes, none_config, repository):
    async with sandboxes.open(
        none_config(source=Repository(str(repository)), hidden=[repository / "answers"])
    ) as sandbox:
        assert (await sandbox.run("ls; git status --short")).stdout == b"a\n"
        objects = (await sandbox.run("git cat-file --batch-all-objects --batch")).stdout
        assert objects.count(b" blob ") == 1


async def test_repository_is_checked_out_at_ref_without_other_commits(sandboxes, backend_config, repository):
    async with sandboxes.open(backend_config(source=Repository(str(repository), "v1"))) as sandbox:
        assert await sandbox.read("a") == b"1\n"
        assert (await sandbox.run(["grep", "-r", str(repository), "."])).exit_code == 1
        assert (await sandbox.run("find .git/objects -type f | wc -l")).stdout.strip() == b"3"
    with pytest.raises(SandboxError, match="could not check out 'v9'"):
        async with sandboxes.open(backend_config(source=Repository(str(repository), "v9"))):
            pass


async def test_file_operations_support_writable_absolute_paths(sandboxes, isolated_config, tmp_path):
    (tmp_path / "test.sh").write_text("echo 1 >/logs/verifier/reward.txt")
    async with sandboxes.open(isolated_config(workdir="/app")) as sandbox:
        await sandbox.copy(tmp_path, "/tests")
        await sandbox.write({}, "/logs/verifier")
        await sandbox.write({".config/tool/settings": "on"}, sandbox.home)
        assert (await sandbox.run("sh /tests/test.sh; pwd; cat ~/.config/tool/settings")).stdout == b"/app\non"
        assert await sandbox.read("/logs/verifier/reward.txt") == b"1\n"
        for path in ("/logs/verifier/reward.txt", "/logs/verifier/absent", "/tests"):
            await sandbox.remove(path)
        assert await sandbox.read("/logs/verifier/reward.txt") is None
        assert (await sandbox.run("test ! -e /tests")).ok


async def test_none_backend_rejects_paths_outside_its_directories(sandboxes, none_config, tmp_path):
    async with sandboxes.open(none_config()) as sandbox:
        with pytest.raises(SandboxError, match="need bwrap or Docker"):
            await sandbox.write({"a": ""}, str(tmp_path))


@pytest.mark.parametrize("name", ["../up", "/absolute", ""])
async def test_file_name_must_be_relative_path_inside_destination(sandboxes, none_config, name):
    with pytest.raises(SandboxError, match="relative path"):
        async with sandboxes.open(none_config(files={name: ""})):
            pass


async def test_read_returns_only_regular_files_inside_sandbox(sandboxes, backend_config, tmp_path):
    (tmp_path / "secret").write_text("dummy secret")
    async with sandboxes.open(backend_config(files={"sub/real": "12345"})) as sandbox:
        symlink_commands = (
            f"ln -s {tmp_path}/secret out; ln -s {tmp_path} outdir; ln -s loop loop; ln -s $PWD/sub/real near"
        )
        await sandbox.run(f"mkfifo fifo; {symlink_commands}")
        for path in ("absent", "sub", "sub/real/below", "fifo", "out", "outdir/secret", "loop"):
            assert await sandbox.read(path) is None, path
        assert await sandbox.read("near", max_bytes=5) == b"12345"
        with pytest.raises(FileTooLargeError):
            await sandbox.read("near", max_bytes=4)


async def test_write_replaces_conflicting_entries_without_following_symlinks(sandboxes, backend_config, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "a").write_text("untouched")
    async with sandboxes.open(backend_config()) as sandbox:
        await sandbox.run(f"ln -s {outside}/a a; ln -s {outside} b; mkfifo c; mkdir -p d/e f; chmod 0 d/e d f")
        await sandbox.end_processes()
        await sandbox.write({"a": "1", "b/a": "2", "c": "3", "d": "4", "f/g": "5"})
        assert (await sandbox.run("cat a b/a c d f/g")).stdout == b"12345"
    assert (outside / "a").read_text() == "untouched"


@pytest.mark.slow
async def test_setup_runs_once_across_attempts_and_runs(backend_config, tmp_path):
    setup = "od -An -N8 -tx8 /dev/urandom | tee ~/output >output"

    async def read_setup_output(sandboxes, version):
        async with sandboxes.open(backend_config(setup=setup, files={"version": f"{tmp_path} {version}"})) as sandbox:
            result = await sandbox.run("cmp output ~/output && cat output && echo modified >output")
            assert result.ok
            return result.stdout

    async with Sandboxes(tmp_path / "cache") as first_run, Sandboxes(tmp_path / "cache") as second_run:
        concurrent_outputs = await asyncio.gather(
            read_setup_output(first_run, 1), read_setup_output(first_run, 1), read_setup_output(second_run, 1)
        )
    async with Sandboxes(tmp_path / "cache") as later_run:
        assert (
            {*concurrent_outputs} == {await read_setup_output(later_run, 1)} != {await read_setup_output(later_run, 2)}
        )


async def test_failed_setup_raises_sandbox_error(sandboxes, backend_config):
    with pytest.raises(SandboxError, match="setup exited with 4\nno such package"):
        async with sandboxes.open(backend_config(setup="echo no such package; exit 4")):
            pass
