"""Each program has its own name for its shell tool, so these look at the commands."""


def _ran(tool_calls, *commands):
    given = [call["arguments"].get("command") or call["arguments"].get("cmd") for call in tool_calls]
    return len(given) == len(commands) and all(command in text for command, text in zip(commands, given, strict=True))


def ran_nothing(tool_calls):
    return _ran(tool_calls)


def ran_echo(tool_calls):
    return _ran(tool_calls, "echo hello")


def ran_cat_then_ls(tool_calls):
    return _ran(tool_calls, "cat notes.txt", "ls -a")
