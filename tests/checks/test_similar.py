import base64
import struct

from support.provider import RawResponse

VECTORS = {"Paris": [1, 0], "The capital": [0.6, 0.8], "Opposite": [-1, 0], "Zero": [0, 0], "Short": [1]}


def build_reply(call):
    """Echo a prompt, or embed each input. Only the first vector is in base64, so that both encodings are read."""
    if not call.path.endswith("/embeddings"):
        return call.prompt
    first, second = (VECTORS[text] for text in call.body["input"])
    embeddings = [base64.b64encode(struct.pack("<2f", *first)).decode(), second]
    data = [{"index": index, "embedding": embedding} for index, embedding in enumerate(embeddings)]
    return RawResponse(200, {"data": data, "usage": {"prompt_tokens": 1000, "total_tokens": 1000}})


def list_embedding_calls(provider):
    return [call for call in provider.calls if call.path.endswith("/embeddings")]


def test_similarity_is_the_clamped_cosine_and_invalid_vectors_are_errors(project, provider):
    provider.reply = build_reply
    check = {"similar": {"text": "Paris", "threshold": 0.6}}
    project.write_suite(*({"id": text, "prompt": text, "expect": [check]} for text in VECTORS))
    result = project.run_live()
    assert result.outcomes == ["pass", "pass", "fail", "infra", "infra"]
    assert [trial["checks"][0]["score"] for trial in result.trials] == [1, 0.6, 0, None, None]
    assert {call.body["model"] for call in list_embedding_calls(provider)} == {"text-embedding-3-small"}
    assert result.summary["judge_cost_usd"] == 5 * 1000 * 0.02 / 1e6


def test_embeddings_are_recorded_replayed_and_regraded_without_calls(project, provider):
    def write_suite(**settings):
        model = {"model": "local/mini", "base_url": f"{provider.url}/local/v1", "price": {"input": 1, "output": 0}}
        check = {"similar": {"text": "Paris", "threshold": 0.5} | model | settings, "metric": "meaning"}
        project.write_suite({"prompt": "The capital", "expect": [check]})

    provider.reply = build_reply
    write_suite()
    assert project.run_live("--record").trial["scores"] == {"meaning": 0.6}
    assert [call.path for call in list_embedding_calls(provider)] == ["/local/v1/embeddings"]
    provider.calls.clear()

    write_suite(threshold=0.7)
    assert project.run_cli("regrade").trial["checks"][0]["figures"] == [0.6, 0.7]
    assert project.run().trial["checks"][0]["figures"] == [0.6, 0.7]
    write_suite(text="Opposite")
    assert project.run().causes == ["judge_recording_stale"]
    assert provider.calls == []


def test_cap_covers_the_embedding_call(project, provider):
    provider.reply = build_reply
    check = {"similar": {"text": "Paris", "price": {"input": 100_000, "output": 0}}}
    project.write_suite({"prompt": "Paris", "expect": [check]})
    assert project.run_live("--max-cost", "1").causes == ["budget"]
    assert provider.calls == []
