"""A suite's `publish` setting."""

from privacy.canaries import KEYS, find_private_text


def test_answers_are_published_only_for_suites_that_opt_in(project, provider):
    project.write_suite({"prompt": "canaryPrompt, public"}, name="public", publish=["answers"])
    project.write_suite(name="private")
    provider.reply = lambda call: (
        f"ok <b>published</b> {KEYS['OPENAI_API_KEY']}" if "public" in call.prompt else "ok canaryAnswer"
    )
    result = project.run_live(env=KEYS)
    assert [trial["published_answer"] for trial in result.trials] == [None, "ok <b>published</b> [key]"]
    assert "ok &lt;b&gt;published" in project.read_report_text()
    assert find_private_text(project.read_report_text()) == []
