"""The behavior diff in the pull request comment."""

import shutil

from github.test_publishing import Job
from support.recorded_project import EDITED_SYSTEM, SYSTEM, commit_all, record_support_suite
from support.workflows import WorkflowRunner, run_git

SOURCE = f"git+https://git.example/evallanes@{'c' * 40}"


def merge_pull_request(project, edit_files):
    """Create GitHub's merge commit for a branch with the changes of `edit_files`."""
    commit_all(project)
    run_git(project.root, "switch", "--quiet", "--create", "edit")
    edit_files()
    commit_all(project)
    run_git(project.root, "switch", "--quiet", "main")
    run_git(project.root, "merge", "--quiet", "--no-ff", "--message=Merge", "edit")


def test_gate_comments_on_the_behavior_of_a_prompt_edit(project, provider, github):
    record_support_suite(project, provider, SYSTEM)
    project.write(".gitattributes", b"*.png binary")
    for _ in range(2):
        assert project.run_cli("init", "--source", SOURCE).exit_code == 0
    merge_pull_request(project, lambda: record_support_suite(project, provider, EDITED_SYSTEM))
    attributes = run_git(project.root, "check-attr", "--all", "a.png", "evals/suite.recordings/case/model@1.json")
    assert ("a.png: binary: set" in attributes, "json: linguist-generated: true" in attributes) == (True, True)
    assert (project.root / ".gitattributes").read_text().count("linguist") == 1

    runner, provider.calls = WorkflowRunner(project, github), []
    result = runner.run_workflow("evallanes-gate", "pull_request", fork=True)
    assert (result.jobs["evallanes gate"], provider.calls) == ("failure", []), result.log
    (comment,) = [item["body"] for item in github.comments]
    assert "5 of 8 scenarios changed behavior; 3 no longer call `verify_identity`; " in comment
    assert "; 1 now fails; cost +12%.\n\nEdited: system prompt." in comment
    assert "| no longer calls `verify_identity` | 3 | case/1, case/2, case/3 |" in comment
    artifacts = [path.read_text() for path in runner.state_directory.glob("artifacts/**/*") if path.is_file()]
    assert [text for text in (comment, result.log, *artifacts) if "CANARY" in text or "PRIVATE-" in text] == []


def test_base_commit_is_fetched_and_its_absence_keeps_the_verdict(project, github):
    job = Job(project, github)
    job.run(passing="ok")
    project.write("evals/suite.recordings/old/model.json", "CANARY")
    merge_pull_request(project, lambda: project.write("evals/suite.recordings/new/model.json", "CANARY"))
    origin = shutil.move(project.root / ".git", project.root.parent / "origin.git")

    def publish_from_shallow_clone(remote_url):
        shutil.rmtree(project.root / ".git", ignore_errors=True)
        run_git(project.root, "clone", "--quiet", "--depth=1", origin.as_uri(), "../clone")
        shutil.move(project.root.parent / "clone/.git", project.root)
        shutil.rmtree(project.root.parent / "clone")
        run_git(project.root, "remote", "set-url", "origin", remote_url)
        assert (job.publish().exit_code, "1 of 1 trial" in job.summary, "CANARY" in job.summary) == (0, True, False)
        return job.summary

    assert "2 recordings unreadable" in publish_from_shallow_clone(origin.as_uri())
    assert "lacks the base commit" in publish_from_shallow_clone(origin.with_name("missing").as_uri())
