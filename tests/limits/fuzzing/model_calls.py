"""Fuzz targets for the provider protocols and the worst-case bounds. Each runs one case."""

import base64
import json

from limits.fuzzing.gateway_driver import (
    PICODOLLARS_PER_TOKEN,
    MemoryProvider,
    call_model,
    create_replay_source,
    record_call,
)
from limits.fuzzing.messages import MODEL_ROUTES, PNG_HEADER, REPLY, encode_pdf
from limits.fuzzing.mutation import get_value, mutate_bytes, mutate_json, split_into_chunks
from limits.json_mutation import REMOVED, iter_paths, replace_value, serialize_mutation

from evallanes.config.suite import ScriptStep
from evallanes.gateway.bounds.images import find_image_formula
from evallanes.gateway.bounds.media import count_media_tokens
from evallanes.gateway.bounds.profile import Media
from evallanes.gateway.script import ScriptedSource

_INVALID_COUNTS = [REMOVED, None, -1, -(10**30), 10**30, 10**400, "@nan", "@infinite", "", "5", [], {}, False]
_LIMIT_FIELDS = {"max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "maxTokens"}
_LIMIT_CONTAINERS = [(), ("generationConfig",), ("inferenceConfig",), ("options",)]
_SCRIPT = [ScriptStep.model_validate({"say": "ok", "call": {"refund": {"order": 1}}})]
_IMAGE_HEADERS = [
    PNG_HEADER,
    b"GIF89a\x80\x02\xe0\x01" + bytes(20),
    b"\xff\xd8\xff\xc0\0\x11\x08\x01\xe0\x02\x80" + bytes(20),
    b"P6\n640 480\n255\n" + bytes(20),
    b"P6\n640 " + b"9" * 400 + b"\n255\n",
    b'<?xml version="1.0"?><svg width="640px" height="480px"></svg>',
]


async def receive_reply(route, chunks):
    """Return the `CallResult` and the recording source of the valid request of `route`, answered with `chunks`."""
    return await record_call(route, json.dumps(route.request).encode(), MemoryProvider(route.content_type, chunks))


async def fuzz_reply(generator):
    """Any reply has an outcome and a charge that do not depend on its chunks, and its recording replays."""
    route = generator.choice(MODEL_ROUTES)
    if generator.random() < 0.8:
        content = route.encode_reply(mutate_json(generator, route.reply))
    else:
        content = mutate_bytes(generator, route.encode_reply(route.reply))
    result, source = await receive_reply(route, [content])
    chunked_result, _ = await receive_reply(route, split_into_chunks(generator, content))
    assert repr(result.reply) == repr(chunked_result.reply), route.path
    assert (result.cause, result.charged) == (chunked_result.cause, chunked_result.charged), route.path
    assert type(result.charged) is int and result.charged >= 0, route.path
    if reply := result.reply:
        assert result.events == chunked_result.events, route.path
        replayed = await call_model(create_replay_source(source), route.path, json.dumps(route.request).encode())
        assert replayed.reply, (route.path, replayed.cause)
        assert (replayed.reply.text, replayed.reply.finish) == (reply.text, reply.finish), route.path
        assert [call.name for call in replayed.reply.tool_calls] == [call.name for call in reply.tool_calls]


async def fuzz_truncated_reply(generator):
    """A prefix of a reply is an error or has the complete content, and is charged at least the complete cost."""
    route = generator.choice(MODEL_ROUTES)
    content = route.encode_reply(route.reply)
    complete, _ = await receive_reply(route, split_into_chunks(generator, content))
    assert complete.reply, (route.path, complete.cause)
    prefix = content[: generator.randrange(generator.choice((0, len(content) * 3 // 4)), len(content))]
    truncated, _ = await receive_reply(route, split_into_chunks(generator, prefix))
    assert truncated.reply in (None, complete.reply) and truncated.charged >= complete.charged, route.path


async def fuzz_usage(generator):
    """A reply whose input or output count is missing or invalid is charged at least its true cost."""
    route = generator.choice(MODEL_ROUTES)
    reply, count, replacement = route.reply, generator.choice(REPLY.usage), generator.choice(_INVALID_COUNTS)
    complete, _ = await receive_reply(route, [route.encode_reply(reply)])
    counts = (count, sum(REPLY.usage), 10)[: generator.randint(1, 3)]
    for path in [path for path in iter_paths(reply) if get_value(reply, path) in counts]:
        reply = replace_value(reply, path, replacement)
    result, _ = await receive_reply(route, [route.encode_reply(reply)])
    is_cached_prompt = "ollama" in route.model and count == REPLY.usage[0] and replacement in (REMOVED, None)
    assert result.charged >= complete.charged or is_cached_prompt, (route.path, counts, replacement)


async def fuzz_request(generator):
    """Any request is answered or rejected. One that is sent has an output limit, which its reservation covers."""
    route = generator.choice(MODEL_ROUTES)
    content = serialize_mutation(mutate_json(generator, route.request)).encode()
    await call_model(ScriptedSource(_SCRIPT), route.path, content)
    provider = MemoryProvider(route.content_type, [route.encode_reply(route.reply)])
    result, source = await record_call(route, content, provider)
    if result.reply:
        replayed = await call_model(create_replay_source(source), route.path, content)
        assert replayed.reply, (route.path, replayed.cause)
    for payload, reservation in zip(provider.payloads, provider.reservations, strict=False):
        body = json.loads(payload)
        limits = [
            get_value(body, path)
            for path in iter_paths(body)
            if path[-1] in (*_LIMIT_FIELDS, "num_predict") and path[:-1] in _LIMIT_CONTAINERS
        ]
        limits = [limit for limit in limits if limit is not None]
        assert type(reservation) is int and all(type(limit) is int and limit >= 0 for limit in limits), route.path
        if limits or (result.reply and result.reply.text):
            assert reservation > max(limits) * PICODOLLARS_PER_TOKEN, route.path


async def fuzz_media(generator):
    """The bound of any image or PDF is a positive integer, or is absent."""
    if generator.random() < 0.7:
        kind, data = "image", generator.choice(_IMAGE_HEADERS)
    else:
        kind, data = "pdf", base64.b64decode(encode_pdf(b"BT (Hello.) Tj ET"))
    media = Media(kind, base64.b64encode(mutate_bytes(generator, data)).decode())
    for model in ("gpt-4o", "gpt-5.5", "claude-opus-5", "gemini-2.5-pro", "other"):
        token_count = count_media_tokens(media, find_image_formula(model))
        assert token_count is None or (type(token_count) is int and token_count > 0), model
