import pytest
from support.age import RECIPIENTS, create_age_key, create_ssh_key

from evallanes.common.errors import InputError
from evallanes.store.archive.keys import read_identities, read_recipients


def test_recipients_are_accepted_as_people_paste_them(tmp_path, monkeypatch):
    age, ssh = create_age_key(tmp_path / "age"), create_ssh_key(tmp_path / "ssh")
    rsa = create_ssh_key(tmp_path / "rsa", "-t", "rsa", "-b", "2048")
    bare_ssh = " ".join(ssh.split()[:2])
    for text, expected_count in {
        f"  {age}\r\n": 1,
        f"Public key: {age}": 1,
        f"\ufeff# The team\r\n\r\n{age} # Ana\r\n{ssh}\r\n{rsa}\r\n": 3,
        f"{age},{age} {age}; {age}": 4,
        f"{ssh}, {age},{bare_ssh},{rsa} {age}": 5,
        f"{bare_ssh} {bare_ssh}": 2,
        f'["{ssh}", "{age}"]': 2,
        f"- {age}\n- {ssh}": 2,
    }.items():
        monkeypatch.setenv(RECIPIENTS, text)
        assert len(read_recipients()) == expected_count, text


def test_malformed_recipients_are_rejected_and_never_quoted(tmp_path, monkeypatch):
    age, ssh = create_age_key(tmp_path / "age"), create_ssh_key(tmp_path / "ssh")
    for text, expected_error in {
        age[:-1]: "recipient 1 is malformed",
        f"{age}\nCANARY": "recipient 2 is malformed",
        f"{ssh}\n{ssh[:40]}": "recipient 2 is malformed",
        create_ssh_key(tmp_path / "ecdsa", "-t", "ecdsa"): "key type is not supported",
        "ssh-ed25519": "recipient 1 is malformed",
        "# CANARY": "it has 0 keys",
        f"{age}\n" * 101: "it has 101 keys",
        (tmp_path / "age").read_text(): "it contains a private key",
        (tmp_path / "ssh").read_text(): "it contains a private key",
    }.items():
        monkeypatch.setenv(RECIPIENTS, text)
        with pytest.raises(InputError, match=expected_error) as raised:
            read_recipients()
        assert text.split()[-1] not in str(raised.value) or text.endswith(("ssh-ed25519", "laptop"))
        assert "AGE-SECRET" not in str(raised.value)


def test_unusable_identities_have_specific_errors(tmp_path):
    create_ssh_key(tmp_path / "locked", "-N", "passphrase", "-a", "1")
    (tmp_path / "plugin").write_text("AGE-PLUGIN-YUBIKEY-1ABC")
    (tmp_path / "truncated").write_text("AGE-SECRET-KEY-1ABC")
    for name, expected_error in {
        "locked": "has a passphrase",
        "locked.pub": "contains no private key",
        "plugin": "needs a plugin",
        "truncated": "is malformed",
        "absent": "No such file",
        "AGE-SECRET-KEY-1ABC": "^--identity: the identity cannot be read",
    }.items():
        with pytest.raises(InputError, match=expected_error):
            read_identities([tmp_path / name])
