"""The pure decisions of the forward proxy: a connection's protocol, and the rules for a host."""

import ssl

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from yarl import URL

from evallanes.gateway.forward_proxy.sniffing import ClientHello, is_http, is_identifiable, parse_client_hello
from evallanes.gateway.network_policy import NetworkPolicy, is_vendor_host


def build_client_hello(protocols):
    context, outgoing = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    context.set_alpn_protocols(protocols)
    with pytest.raises(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname="Tool.test").do_handshake()
    return outgoing.read()


@pytest.mark.parametrize(("protocols", "accepts_http1"), [([], True), (["h2", "http/1.1"], True), (["h2"], False)])
def test_a_client_hello_gives_its_server_name_and_protocols(protocols, accepts_http1):
    assert parse_client_hello(build_client_hello(protocols)) == ClientHello("tool.test", accepts_http1, bool(protocols))


@pytest.mark.parametrize("data", [b"M-SEARCH /a?b=1 HTTP/1.1\r\n", build_client_hello([])], ids=["http", "tls"])
def test_a_fragment_of_http_or_tls_is_never_taken_for_another_protocol(data):
    assert [length for length in range(len(data) + 1) if is_identifiable(data[:length])] == [len(data)]


@pytest.mark.parametrize("data", [b"GET key\r\n", b"*1\r\n", b"PRI * HTTP/2.0\r\n", b"\0\0\0\x08\x04\xd2\x16\x2f"])
def test_other_protocols_are_identified_without_a_timeout(data):
    assert is_identifiable(data) and not is_http(data) and parse_client_hello(data) is None


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.binary(max_size=200))
def test_a_malformed_client_hello_is_still_parsed(data):
    assert isinstance(parse_client_hello(b"\x16\x03" + data), ClientHello)


@pytest.mark.parametrize(
    ("host", "port", "is_direct"),
    [
        ("db.test", 5432, True),
        ("db.test", 443, False),
        ("otherdb.test", 5432, False),
        ("a.b.corp.test", 1, True),
        ("notcorp.test", 1, False),
        ("::1", 6379, True),
        ("api.openai.com", 443, False),
    ],
)
def test_allow_hosts_match_by_name_and_port_but_never_a_provider(host, port, is_direct):
    policy = NetworkPolicy(["db.test:5432", "*.corp.test", "localhost:6379", "*.openai.com"])

    assert policy.is_direct(host, port) is is_direct


def test_only_paths_under_the_base_url_belong_to_the_model():
    policy = NetworkPolicy(model_url=URL("http://127.0.0.1:8000/v1"))

    assert policy.is_model_api(URL("http://localhost:8000/v1/files"))
    assert not policy.is_model_api(URL("http://localhost:8000/v10/files"))
    assert not policy.is_model_api(URL("http://localhost:8001/v1/files"))


def test_vendor_hosts_are_matched_as_whole_names():
    vendor_hosts = ["api.openai.com", "API.Anthropic.com.", "bedrock-runtime.us-east-1.amazonaws.com", "api.cohere.com"]
    other_hosts = ["api.openai.com.example.test", "s3.amazonaws.com", "storage.googleapis.com", "cohere.com"]

    assert list(filter(is_vendor_host, vendor_hosts + other_hosts)) == vendor_hosts
