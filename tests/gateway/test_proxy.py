import pytest
from yarl import URL

from evallanes.gateway.proxy import get_proxy


@pytest.mark.parametrize(
    ("no_proxy", "host", "is_direct"),
    [
        ("127.0.0.0/8", "127.0.0.1:8000", True),
        ("localhost, 10.1.2.3/16", "10.1.200.1", True),
        ("10.1.0.0/16", "10.2.0.1", False),
        ("::1", "[::1]:8000", True),
        ("[::1]:8000", "[::1]:8000", True),
        ("[::1]:8000", "[::1]:8001", False),
        ("fd00::/8", "[fd12::1]", True),
        ("fd00::/8", "10.0.0.1", False),
        ("a.test *.Corp.test", "llm.corp.test", True),
        (".corp.test", "corp.test.", True),
        ("corp.test", "notcorp.test", False),
        ("corp.test:80", "corp.test", True),
        ("corp.test:81", "corp.test", False),
        ("a.test,*", "b.test", True),
        (",,", "b.test", False),
    ],
)
def test_no_proxy_entry_bypasses_proxy_only_for_matching_host(monkeypatch, no_proxy, host, is_direct):
    monkeypatch.setenv("http_proxy", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert get_proxy(URL(f"http://{host}/v1")) == (None if is_direct else "http://proxy.test:3128")
