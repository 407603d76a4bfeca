"""The cache of replies that an earlier, unfinished attempt paid for."""

from hashlib import sha256

from evallanes.common.json_codec import decode_json
from evallanes.gateway.protocols.types import Json
from evallanes.gateway.redaction import SecretRedactor
from evallanes.gateway.types import Request, Response, UsageMeter
from evallanes.store.replies import ReplyStore, StoredReply


class ReplyCache:
    """The stored replies of one attempt or command. Each is served once, so equal requests get distinct replies."""

    def __init__(self, replies: ReplyStore, trial_index: int, redactor: SecretRedactor, *, stores_text: bool) -> None:
        self.redactor = redactor
        self.stores_text = stores_text
        self.is_paid_by_this_run = replies.is_paid_by_this_run
        self.has_earlier_replies = replies.has_replies(trial_index)
        self.unused_replies: dict[bytes, list[StoredReply]] = {}
        """By request digest, oldest first."""
        self.reused_count = 0
        self._replies, self._trial_index = replies, trial_index
        if self.has_earlier_replies:
            for reply in replies.load_replies(trial_index):
                self.unused_replies.setdefault(reply.request_digest, []).append(reply)

    def take_reply(self, request_digest: bytes) -> StoredReply | None:
        """Remove and return the oldest unused reply for `request_digest`, if any."""
        if not (replies := self.unused_replies.get(request_digest)):
            return None
        self.reused_count += 1
        return replies.pop(0)

    def add_reply(self, reply: StoredReply, *, has_text: bool = True) -> None:
        """Store `reply`. It is not persisted if it has a secret, since a redacted copy could be graded differently."""
        content = reply.body + (reply.events or b"")
        persist = (self.stores_text or not has_text) and self.redactor.redact_bytes(content) == content
        self._replies.add_reply(self._trial_index, reply, persist=persist)


def compute_request_digest(namespace: str, request_json: bytes) -> bytes:
    """Return the key of `request_json` within `namespace`, such as a protocol's name."""
    return sha256(f"{namespace}\0".encode() + request_json).digest()


def parse_body(stored: StoredReply) -> Json:
    """Parse the response body of `stored`."""
    body: Json = decode_json(stored.body, allow_inf_nan=True)
    return body


def restore_response(stored: StoredReply, body: Json, request: Request, usage_meter: UsageMeter) -> Response:
    """Return `stored` as a response, and count it in `usage_meter`. The run's ledger already has its cost."""
    if stored.usage:
        usage_meter.usage.add(stored.usage)
    usage_meter.spent += stored.cost or 0
    usage_meter.is_cost_known &= stored.cost is not None
    return Response(200, body, request.protocol.read_reply(body), stored.cost, usage=stored.usage)
