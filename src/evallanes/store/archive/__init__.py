"""Encrypted transcripts, in the age format.

An archive decrypts to JSON Lines. A later line supersedes an earlier one:

    {"header": {"format": 1, "run": ..., ...}}
    {"index": 0, "result": ..., "transcript": ...}

A run first appends these lines to its journal, so that they survive a kill and need no memory. Each process that
works on the run generates a key, and keeps it in memory. The journal's lines contain base64:

    {"key": ...}        that key, as an age file for the recipients
    {"sealed": ...}     a nonce, and one compressed line under ChaCha20-Poly1305 with the preceding key

A process cannot decrypt what an earlier process wrote, so the archive of a resumed run includes those lines unchanged.
"""
